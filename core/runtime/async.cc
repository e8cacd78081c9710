#include "treecomm/core/runtime/async.h"

#include "treecomm/core/runtime/state.h"

namespace treecomm {

absl::StatusOr<internal::StartedTask> internal::StartTask(
    const Communicator& comm, absl::AnyInvocable<void(Communicator&) &&> task) {
  // A copy, since the task may destroy `comm` before this returns.
  const std::shared_ptr<CommunicatorState> state =
      CommunicatorAccess::state(comm);
  return state->tasks.Start(
      state->resources.transport, [state, task = std::move(task)]() mutable {
        Communicator handle = CommunicatorAccess::Borrow(state);
        std::move(task)(handle);
      });
}

Pending<absl::Status> Submit(Prepared& prepared, Timeout timeout,
                             CallSite site) {
  if (prepared.state_ == nullptr) {
    return {{}, std::make_shared<absl::Status>(prepared.Run())};
  }
  Communicator comm =
      internal::CommunicatorAccess::Borrow(prepared.state_->communicator);
  return Submit(
      comm, [same = Prepared(prepared.state_), timeout,
             site](Communicator&) mutable { return same.Run(timeout, site); });
}

}  // namespace treecomm
