#include "treecomm/backends/host/thread_worker.h"

#include <cstdint>
#include <deque>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/debugging/leak_check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm {
namespace {

using internal::MutexLock;

// Shared with the thread, which outlives the worker if a task destroys that.
struct Queue {
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex) {
    return ending || !tasks.empty();
  }

  // The thread's function.
  void Serve() {
    while (true) {
      Worker::Task task;
      {
        const MutexLock lock(mutex);
        mutex.Await(absl::Condition(this, &Queue::HasNews));
        if (tasks.empty()) return;
        task = std::move(tasks.front());
        tasks.pop_front();
      }
      std::move(task)();
      task = nullptr;
      const MutexLock lock(mutex);
      ++finished;
    }
  }

  absl::Mutex mutex;
  std::deque<Worker::Task> tasks ABSL_GUARDED_BY(mutex);
  uint64_t started ABSL_GUARDED_BY(mutex) = 0;
  uint64_t finished ABSL_GUARDED_BY(mutex) = 0;
  bool ending ABSL_GUARDED_BY(mutex) = false;
};

class ThreadWorker final : public Worker {
 public:
  ~ThreadWorker() override {
    if (IsForked()) {
      absl::IgnoreLeak(new std::thread(std::move(thread_)));
      return;
    }
    {
      const MutexLock lock(queue_->mutex);
      queue_->ending = true;
    }
    if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
    if (thread_.joinable()) thread_.join();
  }

  absl::StatusOr<uint64_t> Start(Task task) override {
    if (IsForked()) return internal::ForkedError();
    const MutexLock lock(queue_->mutex);
    if (!thread_.joinable()) {
      try {
        thread_ = std::thread(&Queue::Serve, queue_);
      } catch (const std::system_error& error) {
        return absl::ResourceExhaustedError(
            absl::StrCat("cannot start a thread: ", error.what()));
      }
    }
    queue_->tasks.push_back(std::move(task));
    return ++queue_->started;
  }

  absl::Status Await(uint64_t task) override {
    if (IsForked()) return internal::ForkedError();
    Queue& queue = *queue_;
    const auto finished = [&]() ABSL_SHARED_LOCKS_REQUIRED(queue.mutex) {
      return queue.finished >= task;
    };
    const MutexLock lock(queue.mutex);
    queue.mutex.Await(absl::Condition(&finished));
    return absl::OkStatus();
  }

  bool HasFinished(uint64_t task) override {
    if (IsForked()) return true;
    const MutexLock lock(queue_->mutex);
    return queue_->finished >= task;
  }

 private:
  // The thread does not come along into the child of a fork.
  bool IsForked() const { return internal::ForkGeneration() != generation_; }

  const int generation_ = internal::ForkGeneration();
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Worker> CreateThreadWorker() {
  return std::make_unique<ThreadWorker>();
}

}  // namespace treecomm
