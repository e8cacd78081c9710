#include "treecomm/core/runtime/task_queue.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

// Marks this thread as running a task of one queue. Tasks that run at once can
// nest, so the marks form a stack.
class RunningTask {
 public:
  explicit RunningTask(const TaskQueue* queue)
      : queue_(queue), outer_(std::exchange(innermost, this)) {}
  RunningTask(const RunningTask&) = delete;
  RunningTask& operator=(const RunningTask&) = delete;
  ~RunningTask() { innermost = outer_; }

  static bool Of(const TaskQueue* queue) {
    for (const RunningTask* task = innermost; task; task = task->outer_) {
      if (task->queue_ == queue) return true;
    }
    return false;
  }

 private:
  static inline thread_local const RunningTask* innermost = nullptr;

  const TaskQueue* const queue_;
  const RunningTask* const outer_;
};

}  // namespace

absl::StatusOr<StartedTask> TaskQueue::Start(GuardedTransport& transport,
                                             Worker::Task task) {
  StartedTask started;
  if (!RunningTask::Of(this)) {
    const MutexLock lock(mutex_);
    if (!std::exchange(asked_for_worker_, true)) {
      latest_.worker = transport.CreateWorker();
    }
    started.worker = latest_.worker;
  }
  if (started.worker == nullptr) {
    std::move(task)();
    return started;
  }
  const absl::StatusOr<uint64_t> number =
      started.worker->Start([this, task = std::move(task)]() mutable {
        const RunningTask running(this);
        // It may own a Communicator, whose destructor must not wait for it.
        std::exchange(task, nullptr)();
      });
  // Other ranks count on the task's calls.
  TC_RETURN_IF_ERROR(transport.Check(number.status()));
  started.number = *number;
  const MutexLock lock(mutex_);
  latest_.number = std::max(latest_.number, started.number);
  may_have_tasks_ = true;
  return started;
}

absl::Status TaskQueue::AwaitLatest() {
  if (RunningTask::Of(this)) return absl::OkStatus();
  StartedTask awaited;
  {
    const MutexLock lock(mutex_);
    awaited = latest_;
  }
  TC_RETURN_IF_ERROR(awaited.worker->Await(awaited.number));
  const MutexLock lock(mutex_);
  may_have_tasks_ = latest_.number != awaited.number;
  return absl::OkStatus();
}

}  // namespace treecomm::internal
