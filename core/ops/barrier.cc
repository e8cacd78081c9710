#include "treecomm/core/ops/barrier.h"

#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm {

absl::Status Barrier(Communicator& comm, const BarrierOptions& options,
                     CallSite site) {
  return internal::RunCall(
      comm, {internal::Operation::kBarrier, options.timeout, site},
      [](internal::Call& call) {
        internal::Proposal proposal;
        return internal::Agreement(call).Reach(proposal);
      });
}

}  // namespace treecomm
