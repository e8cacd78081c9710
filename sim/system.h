// How the simulator's threads spin, and how it finds the program's other ones.

#ifndef TREECOMM_SIM_SYSTEM_H_
#define TREECOMM_SIM_SYSTEM_H_

#include <chrono>
#include <cstdint>
#include <vector>

#include "treecomm/backends/host/system.h"

namespace treecomm::internal {

// The ids of this process's threads, sorted. None if the system does not say.
std::vector<int64_t> ListThreads();

// Polls `done` for about as long as a sleep and a wake-up would take.
template <typename Done>
bool Spin(Done done) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPollsPerReading = 128;
  constexpr std::chrono::microseconds kLimit(50);
  for (Clock::time_point end;;) {
    for (int poll = 0; poll < kPollsPerReading; ++poll) {
      if (done()) return true;
      RelaxCpu();
    }
    const Clock::time_point now = Clock::now();
    if (end == Clock::time_point()) end = now + kLimit;
    if (now >= end) return false;
  }
}

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_SYSTEM_H_
