#include "treecomm/backends/nccl/launcher.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

// Rank r asks by writing a fresh token to PATH.r, and withdraws that file when
// PATH holds its token, and so is no leftover. Rank 0 keeps PATH up to date
// with the id and the tokens that it has seen, until all have been withdrawn.
constexpr std::string_view kMagic = "treecomm id 1\n";
constexpr size_t kTokenBytes = 16;
constexpr absl::Duration kFilePollPeriod = absl::Milliseconds(10);

std::string RequestPath(const LaunchedRank& self, int rank) {
  return absl::StrCat(self.id_file, ".", rank);
}

// At most `bytes` after the magic, or nothing if there is no file.
absl::StatusOr<std::optional<std::string>> ReadFile(const std::string& path,
                                                    size_t bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file.is_open()) return std::nullopt;
  std::string text(kMagic.size() + bytes, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(file.gcount());
  if (text.empty() || text.starts_with(kMagic)) {
    return text.erase(0, kMagic.size());
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the id file ", path, " holds something else; choose another path"));
}

absl::Status ReplaceFile(const std::string& path, std::string_view text) {
  const std::string draft = absl::StrCat(path, ".new");
  std::ofstream file(draft, std::ios::binary);
  file << kMagic << text;
  file.close();
  if (!file.fail() && std::rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const absl::Status status = absl::UnavailableError(absl::StrCat(
      "cannot write the id file ", path, ": ", std::strerror(errno)));
  std::remove(draft.c_str());
  return status;
}

absl::Status TimedOut(const LaunchedRank& self, Deadline deadline,
                      absl::Span<const int> late) {
  return absl::DeadlineExceededError(absl::StrCat(
      "timed out after ", absl::FormatDuration(deadline.timeout()),
      " waiting for ", RankList(late), " at ", self.id_file,
      "; TREECOMM_ID_FILE must be the same path, shared by all ranks"));
}

absl::Status OfferId(const LaunchedRank& self, Deadline deadline,
                     const UniqueId& id) {
  std::string text(reinterpret_cast<const char*>(id.data()), id.size());
  text.resize(id.size() + self.size * kTokenBytes);
  TC_RETURN_IF_ERROR(ReplaceFile(self.id_file, text));
  const absl::Cleanup remove = [&] { std::remove(self.id_file.c_str()); };
  std::vector<bool> answered(self.size);
  while (true) {
    std::vector<int> late;
    bool changed = false;
    for (int rank = 1; rank < self.size; ++rank) {
      TC_ASSIGN_OR_RETURN(const std::optional<std::string> token,
                          ReadFile(RequestPath(self, rank), kTokenBytes));
      if (token.has_value() || !answered[rank]) late.push_back(rank);
      if (!token.has_value() || token->size() != kTokenBytes) continue;
      const size_t offset = id.size() + rank * kTokenBytes;
      changed |= text.compare(offset, kTokenBytes, *token) != 0;
      text.replace(offset, kTokenBytes, *token);
      answered[rank] = true;
    }
    if (late.empty()) return absl::OkStatus();
    if (changed) TC_RETURN_IF_ERROR(ReplaceFile(self.id_file, text));
    if (deadline.Passed()) return TimedOut(self, deadline, late);
    absl::SleepFor(kFilePollPeriod);
  }
}

absl::Status RequestId(const LaunchedRank& self, Deadline deadline,
                       UniqueId& id) {
  std::random_device random;
  std::string token(kTokenBytes, '\0');
  for (char& c : token) c = static_cast<char>(random());
  const std::string request = RequestPath(self, self.rank);
  TC_RETURN_IF_ERROR(ReadFile(request, 0).status());
  TC_RETURN_IF_ERROR(ReplaceFile(request, token));
  const absl::Cleanup remove = [&] { std::remove(request.c_str()); };
  const size_t bytes = id.size() + (self.rank + 1) * kTokenBytes;
  while (true) {
    TC_ASSIGN_OR_RETURN(const std::optional<std::string> text,
                        ReadFile(self.id_file, bytes));
    if (text.has_value() && text->size() == bytes && text->ends_with(token)) {
      std::memcpy(id.data(), text->data(), id.size());
      return absl::OkStatus();
    }
    if (deadline.Passed()) return TimedOut(self, deadline, {0});
    absl::SleepFor(kFilePollPeriod);
  }
}

}  // namespace

absl::StatusOr<int> LaunchedRank::ChooseGpu(int gpus) const {
  if (gpus == 1) return 0;
  const int local = local_rank.value_or(rank % gpus);
  if (local < gpus) return local;
  return absl::UnavailableError(absl::StrCat("the local rank is ", local,
                                             ", but this process sees only ",
                                             gpus, " GPUs"));
}

absl::StatusOr<std::optional<LaunchedRank>> ReadLauncher(
    absl::FunctionRef<const char*(const char*)> lookup) {
  TC_ASSIGN_OR_RETURN(const std::optional<LaunchedProcess> process,
                      ReadLaunchedProcess(lookup));
  if (!process.has_value()) return std::nullopt;
  const char* path = lookup("TREECOMM_ID_FILE");
  return LaunchedRank{process->rank, process->size, process->local_rank,
                      path != nullptr && *path != '\0'
                          ? path
                          : absl::StrCat(".treecomm-id", process->job)};
}

absl::StatusOr<std::optional<LaunchedRank>> ReadLauncher() {
  return ReadLauncher([](const char* name) { return std::getenv(name); });
}

absl::Status ShareThroughFile(const LaunchedRank& self, Deadline deadline,
                              UniqueId& id) {
  if (self.size == 1) return absl::OkStatus();
  TC_RETURN_IF_ERROR(ReadFile(self.id_file, 0).status());
  return self.rank == 0 ? OfferId(self, deadline, id)
                        : RequestId(self, deadline, id);
}

}  // namespace treecomm::internal::gpu
