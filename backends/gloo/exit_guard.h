// Keeps threads out of PyTorch while the process exits. After a wait, PyTorch
// retakes Python's lock in a way that aborts the process once the interpreter
// is finalizing. Thread-safe, and never called with that lock held.

#ifndef TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_
#define TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_

#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gloo {

inline absl::Status ProcessExits() {
  return absl::AbortedError("the process is exiting");
}

class ExitGuard {
 public:
  // That of this process.
  static ExitGuard& Get();

  // Runs `body`, unless another thread has begun the exit. If one does so
  // meanwhile, it calls `release`, if there is one, to make `body` return.
  // False in both cases.
  bool Run(const std::function<void()>& release,
           absl::FunctionRef<void()> body);

  // Returns when no other thread is in Run, or after 2 seconds, since a wait
  // that is caught in a message cannot be released. From now on only this
  // thread may enter.
  void BeginExit();
  bool HasBegunExit();

  // For ever. It is for a thread that would otherwise report the exit as an
  // error.
  void SleepIfAnotherThreadExits();

 private:
  bool AnotherThreadExits() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool NoneRunning() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  std::vector<const std::function<void()>*> running_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::thread::id> exiting_thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_
