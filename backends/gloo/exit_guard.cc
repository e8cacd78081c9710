#include "treecomm/backends/gloo/exit_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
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

bool ExitGuard::Run(const std::function<void()>& release,
                    absl::FunctionRef<void()> body) {
  {
    const MutexLock lock(mutex_);
    if (AnotherThreadExits()) return false;
    running_.push_back(&release);
  }
  bool may_return = false;
  {
    // Also if `body` throws.
    const absl::Cleanup leave = [&] {
      const MutexLock lock(mutex_);
      running_.erase(std::ranges::find(running_, &release));
      may_return = !AnotherThreadExits();
    };
    body();
  }
  return may_return;
}

void ExitGuard::BeginExit() {
  std::vector<std::function<void()>> releases;
  {
    const MutexLock lock(mutex_);
    exiting_thread_ = std::this_thread::get_id();
    for (const auto* release : running_) releases.push_back(*release);
  }
  for (const std::function<void()>& release : releases) {
    if (release) release();
  }
  const MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(this, &ExitGuard::NoneRunning),
                          absl::Seconds(2));
}

bool ExitGuard::HasBegunExit() {
  const MutexLock lock(mutex_);
  return exiting_thread_.has_value();
}

void ExitGuard::SleepIfAnotherThreadExits() {
  {
    const MutexLock lock(mutex_);
    if (!AnotherThreadExits()) return;
  }
  while (true) pause();
}

bool ExitGuard::AnotherThreadExits() const {
  return exiting_thread_ && *exiting_thread_ != std::this_thread::get_id();
}

bool ExitGuard::NoneRunning() const { return running_.empty(); }

}  // namespace treecomm::internal::gloo
