// Shows every rank's statement to all ranks: one round for the slots, and one
// more if some part did not fit.

#ifndef TREECOMM_CORE_RUNTIME_BULLETIN_H_
#define TREECOMM_CORE_RUNTIME_BULLETIN_H_

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/slot.h"

namespace treecomm::internal {

// Writes the payload of a statement, if that rides in the slot.
using PayloadWriter = std::function<void(std::byte*)>;

class Bulletin {
 public:
  explicit Bulletin(Call& call) : call_(call) {}

  // Exchanges the slots. What the notices viewed before is gone.
  absl::Status Post(const Statement& statement, const PayloadWriter& pack = {});

  // Completes the notices: all of them, or only those that refuse. `statement`
  // is the one that was posted.
  absl::Status Complete(const Statement& statement, bool refusals_only = false);

  absl::Span<const Notice> notices() const { return call_.context().notices; }

 private:
  absl::Status FetchDeferred(const Statement& statement, bool refusals_only);

  Call& call_;
  bool has_deferred_ = false;
  std::shared_ptr<std::byte[]> deferred_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_BULLETIN_H_
