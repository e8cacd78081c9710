#include "treecomm/backends/gloo/exit_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace treecomm::internal::gloo {

ExitGuard& ExitGuard::Get() {
  // The running threads do not come along into a child process.
  static ExitGuard* guard = nullptr;
  [[maybe_unused]] static const int registered = [] {
    const auto renew = [] { guard = new ExitGuard; };
    renew();
    return pthread_atfork(nullptr, nullptr, renew);
  }();
  return *guard;
}

bool ExitGuard::Run(p2p::Channel* waiting, absl::FunctionRef<void()> body) {
  {
    const MutexLock lock(mutex_);
    if (AnotherThreadExits()) return false;
    running_.push_back(waiting);
  }
  bool may_return = false;
  {
    // Also if `body` throws.
    const absl::Cleanup leave = [&] {
      const MutexLock lock(mutex_);
      running_.erase(std::ranges::find(running_, waiting));
      may_return = !AnotherThreadExits();
    };
    body();
  }
  return may_return;
}

void ExitGuard::BeginExit() {
  std::vector<p2p::Channel*> waiting;
  {
    const MutexLock lock(mutex_);
    exiting_thread_ = std::this_thread::get_id();
    waiting = running_;
  }
  for (p2p::Channel* channel : waiting) {
    if (channel == nullptr) continue;
    channel->Abort(absl::AbortedError("the process is exiting"));
  }
  const MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(this, &ExitGuard::NoneRunning),
                          absl::Seconds(10));
}

void ExitGuard::SleepForever() {
  while (true) pause();
}

bool ExitGuard::AnotherThreadExits() const {
  return exiting_thread_ && *exiting_thread_ != std::this_thread::get_id();
}

bool ExitGuard::NoneRunning() const { return running_.empty(); }

}  // namespace treecomm::internal::gloo
