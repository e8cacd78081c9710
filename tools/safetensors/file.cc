#include "treecomm/tools/safetensors/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::safetensors {
namespace {

struct MappedFile {
  std::shared_ptr<const char> bytes;
  Header header;
};

absl::StatusOr<MappedFile> MapAndParse(const std::string& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const absl::Cleanup closer = [fd] { close(fd); };
  struct stat info = {};
  if (fstat(fd, &info) != 0)
    return absl::ErrnoToStatus(errno, "cannot stat it");
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(
        S_ISDIR(info.st_mode)
            ? "it is a directory; pass a .safetensors file in it"
            : "it is a pipe or a device, which cannot be mapped");
  }
  const auto size = static_cast<size_t>(info.st_size);
  MappedFile file;
  if (size > 0) {
    void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map it");
    file.bytes.reset(static_cast<char*>(data),
                     [size](char* mapped) { munmap(mapped, size); });
  }
  TC_ASSIGN_OR_RETURN(file.header,
                      ParseHeader({file.bytes.get(), size}, info.st_size));
  return file;
}

absl::StatusOr<MappedFile> Open(const std::string& path) {
  absl::StatusOr<MappedFile> file = MapAndParse(path);
  if (file.ok()) return file;
  return absl::Status(file.status().code(),
                      absl::StrCat(path, ": ", file.status().message()));
}

}  // namespace

absl::StatusOr<Header> ReadHeader(const std::string& path) {
  TC_ASSIGN_OR_RETURN(MappedFile file, Open(path));
  return std::move(file.header);
}

absl::StatusOr<Tree> MapFile(const std::string& path) {
  TC_ASSIGN_OR_RETURN(MappedFile file, Open(path));
  std::vector<std::pair<Key, Tree>> items;
  items.reserve(file.header.tensors.size());
  for (Entry& entry : file.header.tensors) {
    TC_ASSIGN_OR_RETURN(
        Tensor tensor,
        Tensor::Wrap(file.bytes.get() + entry.offset, entry.spec.dtype(),
                     entry.spec.shape(), {.owner = file.bytes}));
    items.emplace_back(std::move(entry.name), std::move(tensor));
  }
  Tree tree = Tree::Dict(std::move(items));
  TC_RETURN_IF_ERROR(tree.status());
  return tree;
}

}  // namespace treecomm::safetensors
