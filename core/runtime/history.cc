#include "treecomm/core/runtime/history.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace treecomm::internal {

std::string History::ToString(size_t most) const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (uint64_t i = count_ - std::min<uint64_t>({count_, most, kCapacity});
       i < count_; ++i) {
    const auto& [call, outcome] = entries_[i % kCapacity];
    absl::StrAppend(&text, text.empty() ? "" : "\n", call.ToString(), " at ",
                    call.site.file(), ":", call.site.line(), ": ",
                    outcome ? absl::StatusCodeToString(*outcome) : "running");
  }
  return text;
}

}  // namespace treecomm::internal
