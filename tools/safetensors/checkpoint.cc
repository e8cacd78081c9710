#include "treecomm/tools/safetensors/checkpoint.h"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace treecomm::safetensors {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;

constexpr uintmax_t kMaxIndexBytes = uintmax_t{256} << 20;

absl::Status Refuse(const fs::path& path, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", why));
}

absl::StatusOr<Files> ReadIndex(const fs::path& path) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  if (error) return Refuse(path, "cannot open it: " + error.message());
  if (bytes > kMaxIndexBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        path.string(), ": an index has at most ", kMaxIndexBytes, " bytes"));
  }
  const auto index = nlohmann::json::parse(std::ifstream(path), nullptr,
                                           /*allow_exceptions=*/false);
  if (index.is_discarded())
    return Refuse(path, "it is not valid JSON in UTF-8");
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    return Refuse(
        path, "it is not the index of a checkpoint: it has no \"weight_map\"");
  }
  std::set<std::string> shards;
  for (const nlohmann::json& name : *map) {
    if (!name.is_string())
      return Refuse(path, "its \"weight_map\" has more than file names");
    shards.insert(path.parent_path() / name.get<std::string>());
  }
  return Files(shards.begin(), shards.end());
}

absl::StatusOr<Files> ReadFolder(const fs::path& folder) {
  std::set<std::string> indexes;
  std::set<std::string> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.starts_with('.')) continue;  // Such as the ._ files of macOS.
    if (absl::EndsWithIgnoreCase(name, ".safetensors.index.json"))
      indexes.insert(at->path());
    if (absl::EndsWithIgnoreCase(name, ".safetensors"))
      files.insert(at->path());
  }
  if (error) return Refuse(folder, "cannot read it: " + error.message());
  if (indexes.size() > 1)
    return Refuse(folder, "the folder has several indexes; pass one of them");
  if (!indexes.empty()) return ReadIndex(*indexes.begin());
  if (files.empty())
    return Refuse(folder, "the folder has no .safetensors file");
  return Files(files.begin(), files.end());
}

}  // namespace

absl::StatusOr<Files> FilesOfCheckpoint(const std::string& path) {
  std::error_code ignored;  // Opening the file reports it.
  if (fs::is_directory(path, ignored)) return ReadFolder(path);
  if (absl::EndsWithIgnoreCase(path, ".json")) return ReadIndex(path);
  return Files{path};
}

}  // namespace treecomm::safetensors
