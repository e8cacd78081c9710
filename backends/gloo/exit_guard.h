// Keeps threads out of PyTorch while the process exits. After a wait, PyTorch
// retakes Python's lock in a way that aborts the process once the interpreter
// is finalizing. Thread-safe, and never called with that lock held.

#ifndef TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_
#define TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_

#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gloo {

class ExitGuard {
 public:
  // That of this process.
  static ExitGuard& Get();

  // Runs `body`, unless another thread has begun the exit. If one does so
  // meanwhile, it aborts `waiting`, which must then stay alive, or be null.
  // False in both cases.
  bool Run(p2p::Channel* waiting, absl::FunctionRef<void()> body);

  // Returns when no other thread is in Run, or after 10 seconds. From now on
  // only this thread may enter.
  void BeginExit();

  // For a thread whose Run returned false, and that has nothing to return.
  [[noreturn]] static void SleepForever();

 private:
  bool AnotherThreadExits() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool NoneRunning() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  std::vector<p2p::Channel*> running_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::thread::id> exiting_thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_EXIT_GUARD_H_
