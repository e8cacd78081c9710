// A communicator's latest calls. Thread-safe, so that a watchdog can read it
// while a call hangs.

#ifndef TREECOMM_CORE_RUNTIME_HISTORY_H_
#define TREECOMM_CORE_RUNTIME_HISTORY_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal {

class History {
 public:
  static constexpr size_t kCapacity = 64;

  // `peer` is -1 for a call that has none.
  void Begin(const CallInfo& call, int peer) {
    const std::lock_guard lock(mutex_);
    entries_[count_++ % kCapacity] = {call, peer, std::nullopt};
  }
  void End(absl::StatusCode outcome) {
    const std::lock_guard lock(mutex_);
    entries_[(count_ - 1) % kCapacity].outcome = outcome;
  }

  // The latest `most` calls, oldest first, a line each.
  std::string ToString(size_t most = kCapacity) const;

 private:
  struct Entry {
    CallInfo call;
    int peer = -1;
    std::optional<absl::StatusCode> outcome;
  };

  // Cheaper than a mutex, which matters as every call takes it twice. It is
  // held only for a few stores, or a copy.
  class SpinLock {
   public:
    void lock() {
      while (held_.exchange(true, std::memory_order_acquire))
        std::this_thread::yield();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool> held_ = false;
  };

  mutable SpinLock mutex_;
  std::array<Entry, kCapacity> entries_;
  uint64_t count_ = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_HISTORY_H_
