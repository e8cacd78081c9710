#include "treecomm/core/runtime/history.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace treecomm::internal {

std::string History::ToString(size_t most) const {
  std::unique_lock lock(mutex_);
  const std::array<Entry, kCapacity> entries = entries_;
  const uint64_t count = count_;
  lock.unlock();
  std::string text;
  for (uint64_t i = count - std::min<uint64_t>({count, most, kCapacity});
       i < count; ++i) {
    const auto& [call, peer, outcome] = entries[i % kCapacity];
    absl::StrAppend(&text, text.empty() ? "" : "\n", call.ToString(),
                    peer < 0 ? "" : absl::StrCat(" with rank ", peer), " at ",
                    call.site.file(), ":", call.site.line(), ": ",
                    outcome ? absl::StatusCodeToString(*outcome) : "running");
  }
  return text;
}

}  // namespace treecomm::internal
