// Turns this rank's input, and what other ranks sent in their slots, into trees
// and results. Any error is fatal.

#ifndef TREECOMM_CORE_RUNTIME_RESULTS_H_
#define TREECOMM_CORE_RUNTIME_RESULTS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

// The tree of a slot that has its payload, with its tensors in a copy of that
// on the device. Without `copy` they view the slot, for as long as it lasts.
absl::StatusOr<Tree> Unpack(Call& call, const IncomingSlot& slot,
                            bool copy = true);

// Adds the slot's tree to the call's results. If its payload did not come with
// it, the caller plans to receive that.
absl::Status AddReceivedResult(Call& call, const IncomingSlot& slot);

// Adds the call's input to its results, as Work::AddLocalResult does.
absl::Status AddInputAsResult(Call& call, bool copy);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_RESULTS_H_
