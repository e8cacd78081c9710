// The layout of the memory that one channel's ranks share: each rank's flags,
// and a ring from every rank to every other. It starts as zeros.

#ifndef TREECOMM_BACKENDS_SHM_REGION_H_
#define TREECOMM_BACKENDS_SHM_REGION_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "treecomm/backends/p2p/closing.h"
#include "treecomm/backends/shm/linux.h"
#include "treecomm/backends/shm/ring.h"
#include "treecomm/core/base/bytes.h"

namespace treecomm::internal::shm {

// Its rank alone writes these, except that whoever wakes it resets `sleep`.
struct Flags {
  // The values of `sleep`.
  static constexpr uint32_t kAwake = 0;
  static constexpr uint32_t kAwaitsRecords = 1;
  static constexpr uint32_t kAlsoAwaitsRoom = 2;

  enum class State : uint32_t { kOpen, kLeft, kFailed };

  // If the rank sleeps, and awaits at least that.
  void Wake(uint32_t awaits = kAwaitsRecords) {
    if (sleep.load() >= awaits && sleep.exchange(kAwake) != kAwake) {
      FutexWake(sleep);
    }
  }

  alignas(kFlagAlignment) std::atomic<uint32_t> sleep;

  // Others read these two only once the rank is gone.
  alignas(kFlagAlignment) std::atomic<bool> in_call;
  std::atomic<uint64_t> slot_exchanges;  // That it has completed.

  alignas(kFlagAlignment) std::atomic<State> state;
  // Written once, before `state`. A zero ends it, unless it is full.
  char cause[p2p::kMaxCauseBytes];
};

class Region {
 public:
  // A rank's rings to all others take at most 4 MiB, so memory grows with the
  // ranks, and not with the pairs.
  static constexpr int64_t RingBytes(int ranks) {
    constexpr int64_t kPage = 4 << 10;
    return std::min<int64_t>(
        2 << 20, (4 << 20) / std::max(ranks - 1, 1) / kPage * kPage);
  }
  static constexpr int64_t Bytes(int ranks) {
    return RingsAt(ranks) + Pairs(ranks) * RingBytes(ranks);
  }

  Region(std::shared_ptr<std::byte> memory, int ranks)
      : memory_(std::move(memory)), ranks_(ranks) {}

  Flags& flags(int index) const {
    return reinterpret_cast<Flags*>(memory_.get())[index];
  }

  Ring ring(int from, int to) const {
    const int64_t pair =
        int64_t{from} * (ranks_ - 1) + to - (to > from ? 1 : 0);
    return {reinterpret_cast<RingCounts*>(&flags(ranks_)) + pair,
            memory_.get() + RingsAt(ranks_) + pair * RingBytes(ranks_),
            RingBytes(ranks_)};
  }

 private:
  static constexpr int64_t Pairs(int ranks) {
    return int64_t{ranks} * (ranks - 1);
  }
  static constexpr int64_t RingsAt(int ranks) {
    return AlignUp(ranks * int64_t{sizeof(Flags)} +
                       Pairs(ranks) * int64_t{sizeof(RingCounts)},
                   4 << 10);
  }

  std::shared_ptr<std::byte> memory_;
  int ranks_;
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_REGION_H_
