#include "treecomm/backends/gloo/waiter.h"

#include <algorithm>
#include <utility>

#include "treecomm/backends/gloo/exit_guard.h"

namespace treecomm::internal::gloo {

// Zero would mean the group's own timeout, and centuries overflow in Gloo.
std::chrono::milliseconds TimeLeft(const Deadline& deadline) {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongest = std::chrono::hours(24 * 365 * 30);
  return std::clamp(
      std::chrono::ceil<milliseconds>(deadline.when() - Deadline::Clock::now()),
      milliseconds(1), kLongest);
}

Waiter::Waiter(std::shared_ptr<GlooLibrary> library,
               std::function<void()> close)
    : library_(std::move(library)), close_(std::move(close)) {}

void Waiter::SetWake(std::function<void()> wake) {
  const MutexLock lock(mutex_);
  wake_ = std::move(wake);
}

void Waiter::Add(std::unique_ptr<GlooLibrary::Request> request,
                 const Deadline& deadline) {
  const MutexLock lock(mutex_);
  entries_.push_back({std::move(request), deadline});
  ++added_;
}

absl::Status Waiter::status() const {
  const MutexLock lock(mutex_);
  return error_;
}

void Waiter::Fail(const absl::Status& error) { Report(error); }

void Waiter::Report(const absl::Status& status) {
  const MutexLock lock(mutex_);
  if (failed_) return;
  error_ = status;
  if (status.ok()) {
    ++finished_;
  } else {
    failed_ = true;
  }
  if (wake_) wake_();
}

bool Waiter::HandOver() {
  // From then on, only the exiting thread may enter the library.
  if (ExitGuard::Get().HasBegunExit()) return false;
  if (!thread_.has_value()) {
    using Owner = std::shared_ptr<Waiter>;
    const auto serve = [](void* argument) -> void* {
      const std::unique_ptr<Owner> self(static_cast<Owner*>(argument));
      (*self)->Serve();
      return nullptr;
    };
    auto* const self = new Owner(shared_from_this());
    pthread_t thread;
    if (pthread_create(&thread, nullptr, serve, self) != 0) {
      delete self;
      return false;
    }
    thread_ = thread;
  }
  const MutexLock lock(mutex_);
  handed_ = added_;
  return true;
}

bool Waiter::HasNews() const {
  return stopping_ || failed_ || finished_ < handed_;
}

void Waiter::Serve() {
  while (true) {
    {
      const MutexLock lock(mutex_);
      mutex_.Await(absl::Condition(this, &Waiter::HasNews));
      if (stopping_ || failed_) return;
    }
    WaitForNext();
  }
}

void Waiter::WaitForNext() {
  Entry entry;
  {
    const MutexLock lock(mutex_);
    if (entries_.empty()) return;  // Stop has come first.
    entry = std::move(entries_.front());
    entries_.pop_front();
  }
  absl::Status status = ProcessExits();
  ExitGuard::Get().Run(close_, [&] {
    library_->WithLock([&] {
      status = entry.request->Wait(TimeLeft(entry.deadline));
      entry.request.reset();
    });
  });
  Report(status);
}

void Waiter::AwaitThread(size_t count, absl::Duration timeout) {
  const auto has_ended = [&] { return HasEnded(count); };
  const MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&has_ended), timeout);
}

void Waiter::WaitHere(size_t count) {
  size_t handed = 0;
  {
    const MutexLock lock(mutex_);
    handed = handed_;
  }
  AwaitThread(std::min(count, handed), absl::InfiniteDuration());
  while (!HasEnded(count)) WaitForNext();
}

void Waiter::Stop() {
  std::deque<Entry> dropped;
  bool is_idle = false;
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    is_idle = finished_ >= handed_;
    dropped.swap(entries_);
    wake_ = nullptr;
  }
  if (!thread_.has_value()) return;
  is_idle ? pthread_join(*thread_, nullptr) : pthread_detach(*thread_);
  thread_.reset();
}

}  // namespace treecomm::internal::gloo
