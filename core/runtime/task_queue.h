// Hands a communicator's asynchronous calls to its backend's worker, and keeps
// blocking calls behind them. Thread-safe.

#ifndef TREECOMM_CORE_RUNTIME_TASK_QUEUE_H_
#define TREECOMM_CORE_RUNTIME_TASK_QUEUE_H_

#include <atomic>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/backend/worker.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/call/guarded_transport.h"

namespace treecomm::internal {

class TaskQueue {
 public:
  // Runs `task` at once if there is no worker, or if the caller is itself one
  // of this queue's tasks. `task` must keep the queue alive.
  absl::StatusOr<StartedTask> Start(GuardedTransport& transport,
                                    Worker::Task task);

  // Waits for every task, unless the caller is one of them.
  absl::Status AwaitAll() {
    if (!may_have_tasks_.load(std::memory_order_acquire)) [[likely]]
      return absl::OkStatus();
    return AwaitLatest();
  }

 private:
  absl::Status AwaitLatest();

  std::atomic<bool> may_have_tasks_ = false;
  absl::Mutex mutex_;
  bool asked_for_worker_ ABSL_GUARDED_BY(mutex_) = false;
  StartedTask latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_TASK_QUEUE_H_
