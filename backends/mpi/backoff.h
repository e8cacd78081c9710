// How a rank spends the time between two looks at its requests. MPI moves data
// only while it is being called, so a rank cannot simply block.

#ifndef TREECOMM_BACKENDS_MPI_BACKOFF_H_
#define TREECOMM_BACKENDS_MPI_BACKOFF_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

namespace treecomm::internal::mpi {

// Spins, then yields for as long as `bytes` may take to move, and then sleeps
// for a small part of the time waited so far.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  // `oversubscribed` says that ranks outnumber cores, so that spinning would
  // keep the awaited rank from running.
  explicit Backoff(bool oversubscribed, int64_t bytes = 0)
      : spin_(oversubscribed ? Clock::duration::zero() : kSpin),
        awake_(spin_ + bytes * kPerByte) {}

  void Pause() const {
    const Clock::duration waited = Clock::now() - start_;
    if (waited < spin_) return;
    if (waited < awake_) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / 16, kLongestSleep));
    }
  }

 private:
  // Longer than a short sleep, or two ranks would take turns to wait for each
  // other to wake.
  static constexpr Clock::duration kSpin = std::chrono::microseconds(200);
  static constexpr Clock::duration kPerByte = std::chrono::nanoseconds(5);
  static constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(1);

  const Clock::time_point start_ = Clock::now();
  const Clock::duration spin_;
  const Clock::duration awake_;
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_BACKOFF_H_
