#include "treecomm/python/native/interrupt.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>

namespace treecomm::python {
namespace {

// A call that ends within this by itself leaves its communicator open.
constexpr std::chrono::milliseconds kGrace(200);

struct Watcher {
  int pipe[2] = {-1, -1};
  std::atomic<bool> signalled = false;
  std::mutex mutex;
  const absl::FunctionRef<void()>* interrupt = nullptr;
};

std::atomic<Watcher*> watcher = nullptr;
std::atomic<void (*)(int)> next_handler = nullptr;
int generation = 0;

void OnSignal(int number) {
  const int saved_errno = errno;
  if (Watcher* const to = watcher) {
    to->signalled = true;
    // If the pipe is full, the watcher has enough to wake it.
    [[maybe_unused]] const ssize_t written = write(to->pipe[1], "", 1);
  }
  errno = saved_errno;
  next_handler.load()(number);
}

void Watch(Watcher* self) {
  char bytes[64];
  while (read(self->pipe[0], bytes, sizeof(bytes)) > 0 || errno == EINTR) {
    std::this_thread::sleep_for(kGrace);
    const std::lock_guard lock(self->mutex);
    if (self->interrupt != nullptr && self->signalled) (*self->interrupt)();
  }
}

struct sigaction PresentAction() {
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  return action;
}

}  // namespace

void InterruptWatch::Install() {
  if (watcher == nullptr) {
    auto* const made = new Watcher;
    if (pipe(made->pipe) == 0) {
      for (int end : made->pipe) fcntl(end, F_SETFD, FD_CLOEXEC);
      fcntl(made->pipe[1], F_SETFL, O_NONBLOCK);
      std::thread(Watch, made).detach();
    }
    watcher = made;
  }
  struct sigaction action = PresentAction();
  // A library's handler may call the one that it replaced, which is this one.
  const bool foreign =
      (action.sa_flags & SA_SIGINFO) != 0 ||
      (next_handler != nullptr && action.sa_handler != next_handler);
  if (foreign || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    return;
  }
  next_handler = action.sa_handler;
  action.sa_handler = OnSignal;
  sigaction(SIGINT, &action, nullptr);
}

bool InterruptWatch::IsInstalled() {
  return watcher != nullptr && PresentAction().sa_handler == OnSignal;
}

void InterruptWatch::Forget() { watcher.load()->signalled = false; }

bool InterruptWatch::IsActive() {
  return watcher != nullptr && watcher.load()->interrupt != nullptr;
}

InterruptWatch::InterruptWatch(const absl::FunctionRef<void()>& interrupt) {
  const std::lock_guard lock(watcher.load()->mutex);
  watcher.load()->interrupt = &interrupt;
}

InterruptWatch::~InterruptWatch() {
  Watcher* const self = watcher;
  if (self == nullptr) return;
  const std::lock_guard lock(self->mutex);
  self->interrupt = nullptr;
}

int ForkGeneration() {
  // The watcher's thread does not come along.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] {
        watcher = nullptr;
        ++generation;
      });
  return generation;
}

}  // namespace treecomm::python
