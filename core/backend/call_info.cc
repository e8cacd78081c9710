#include "treecomm/core/backend/call_info.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace treecomm {

Deadline Deadline::After(absl::Duration timeout) {
  // Longer waits would overflow the clock's nanoseconds.
  constexpr absl::Duration kForever = absl::Hours(24 * 365 * 100);
  Deadline deadline;
  if (timeout >= kForever) return deadline;
  deadline.timeout_ = timeout;
  deadline.when_ =
      Clock::now() + std::chrono::nanoseconds(absl::ToInt64Nanoseconds(
                         std::max(timeout, absl::ZeroDuration())));
  return deadline;
}

std::string CallInfo::ToString() const {
  if (sequence == 0) return std::string(operation);
  return absl::StrCat(operation, " #", sequence);
}

}  // namespace treecomm
