// Makes any call asynchronous, so that data moves while the caller computes.
//
//   Pending pending = Submit(comm, [grads](Communicator& comm) {
//     return AllReduce(comm, grads, {.op = ReduceOp::kMean});
//   });
//   Compute();
//   absl::StatusOr<Tree>& mean = pending.Wait();
//
// Calls on one communicator keep their order: a blocking call first waits for
// those that were submitted, and so does the communicator's destructor. A
// call's deadline counts from when its turn comes.
//
// On the host, the function runs on a thread of the backend's. On a GPU it runs
// at once, and enqueues on a stream of treecomm's, which follows what the
// caller's stream has so far. Where the backend has no Worker, it simply runs
// at once.

#ifndef TREECOMM_CORE_RUNTIME_ASYNC_H_
#define TREECOMM_CORE_RUNTIME_ASYNC_H_

#include <memory>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/backend/worker.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"

namespace treecomm {

// The outcome of a submitted function: a Status or a StatusOr. Copies share it,
// and any thread may use one. The work finishes even if all are dropped.
template <typename Result>
class Pending {
 public:
  // For Submit.
  Pending(internal::StartedTask task, std::shared_ptr<Result> result)
      : task_(std::move(task)), result_(std::move(result)) {}

  // Whether the work has finished, on a GPU too.
  bool IsDone() const {
    return task_.worker == nullptr || task_.worker->HasFinished(task_.number);
  }

  // Waits, and returns the function's result, which lasts as long as this. On a
  // GPU it only makes the caller's stream wait. It may be called again.
  Result& Wait() const& {
    if (task_.worker == nullptr) return *result_;
    const absl::Status waited = task_.worker->Await(task_.number);
    if (!waited.ok()) *result_ = waited;
    return *result_;
  }
  // The same on a temporary, which a reference would outlive.
  Result Wait() && {
    Result& result = Wait();
    if constexpr (std::is_copy_constructible_v<Result>) return result;
    return std::move(result);
  }

 private:
  internal::StartedTask task_;
  std::shared_ptr<Result> result_;
};

namespace internal {
absl::StatusOr<StartedTask> StartTask(
    const Communicator& comm, absl::AnyInvocable<void(Communicator&) &&> task);
}  // namespace internal

// Has `function` called with a handle on `comm`, which is valid during that
// call, and returns without waiting for another rank. It must not throw, nor
// use another communicator.
//
// Capture trees, `out` trees and options by value. That fixes their containers
// and plain values, and keeps their memory. The elements of their tensors must
// not change, nor those of an `out` be read, until Wait has returned.
template <typename Function,
          typename Result = std::invoke_result_t<Function&, Communicator&>>
Pending<Result> Submit(Communicator& comm, Function function) {
  auto result = std::make_shared<Result>(absl::UnknownError("it has not run"));
  absl::StatusOr<internal::StartedTask> task = internal::StartTask(
      comm, [result, function = std::move(function)](
                Communicator& handle) mutable { *result = function(handle); });
  if (!task.ok()) *result = task.status();
  return {task.value_or(internal::StartedTask()), std::move(result)};
}

// Submits a Run. The Prepared may be destroyed before that ends.
Pending<absl::Status> Submit(Prepared& prepared, Timeout timeout = {},
                             CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_RUNTIME_ASYNC_H_
