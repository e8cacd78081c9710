// Waits for Gloo's requests on a thread of its own.
//
// Once a message has begun to move, nothing ends Gloo's wait for it but the
// message's end or the wait's timeout: not a closed connection, and not the
// death of the peer. So the calling thread waits here instead, where it can be
// released, and can meanwhile move messages through shared memory.

#ifndef TREECOMM_BACKENDS_GLOO_WAITER_H_
#define TREECOMM_BACKENDS_GLOO_WAITER_H_

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gloo {

// As a timeout for Gloo.
std::chrono::milliseconds TimeLeft(const Deadline& deadline);

// One thread calls it at a time, without the library's lock. Only Fail may come
// from another.
class Waiter : public std::enable_shared_from_this<Waiter> {
 public:
  // `close` closes the connections, for a process that exits during a wait.
  Waiter(std::shared_ptr<GlooLibrary> library, std::function<void()> close);

  // `wake` is called, on any thread, whenever HasEnded may have changed.
  void SetWake(std::function<void()> wake);

  // Requests are waited for in order, and numbered from 0.
  void Add(std::unique_ptr<GlooLibrary::Request> request,
           const Deadline& deadline);
  size_t finished() const { return finished_; }
  // Whether the first `count` have finished, or never will.
  bool HasEnded(size_t count) const { return finished_ >= count || failed_; }
  // OK, or why request number finished() never will.
  absl::Status status() const;
  void Fail(const absl::Status& error);

  // Has the thread wait for all that were added. False if there is none.
  bool HandOver();
  // These two return once HasEnded(count). The first may give up at `timeout`.
  // The second waits on the calling thread, in place of HandOver.
  void AwaitThread(size_t count, absl::Duration timeout);
  void WaitHere(size_t count);

  // Ends the thread. One that is caught in a wait stays until that times out,
  // and touches nothing more. The connections must be closed, or idle.
  void Stop();

 private:
  struct Entry {
    std::unique_ptr<GlooLibrary::Request> request;
    Deadline deadline;
  };

  void Serve();
  void WaitForNext();
  void Report(const absl::Status& status);
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<GlooLibrary> library_;
  const std::function<void()> close_;
  std::optional<pthread_t> thread_;

  mutable absl::Mutex mutex_;
  // These two change under the mutex.
  std::atomic<size_t> finished_ = 0;
  std::atomic<bool> failed_ = false;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> wake_ ABSL_GUARDED_BY(mutex_);
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // The number of requests that were added, and of those handed to the thread.
  size_t added_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t handed_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_WAITER_H_
