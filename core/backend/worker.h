// Runs the asynchronous calls of one communicator, in the order of their start.
// A transport supplies it, because the core starts no thread.
//
// On the host a worker is a thread: backends/host/thread_worker.h has one. On a
// GPU it runs each task at once, on a stream of its own. Thread-safe.

#ifndef TREECOMM_CORE_BACKEND_WORKER_H_
#define TREECOMM_CORE_BACKEND_WORKER_H_

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace treecomm {

class Worker {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  // Comes after the last task has run, but may come from that task's own
  // destructor, and after the transport is gone.
  virtual ~Worker() = default;

  // Runs `task` after those started before it, and then destroys it. Returns
  // a number that stands for it and them. After an error it will not run
  // later.
  virtual absl::StatusOr<uint64_t> Start(Task task) = 0;

  // Returns once the caller may use what the tasks up to that number wrote. On
  // a GPU that only makes the caller's stream wait.
  virtual absl::Status Await(uint64_t task) = 0;

  // Whether the tasks up to that number have finished, on a GPU too.
  virtual bool HasFinished(uint64_t task) = 0;
};

namespace internal {

// A task by its number. With no worker, it ran at the call.
struct StartedTask {
  std::shared_ptr<Worker> worker;
  uint64_t number = 0;
};

}  // namespace internal
}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_WORKER_H_
