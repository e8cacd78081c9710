// What the simulator knows of one rank. The cluster's mutex guards it.

#ifndef TREECOMM_SIM_RANK_STATE_H_
#define TREECOMM_SIM_RANK_STATE_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/sim/group.h"

namespace treecomm::internal {

struct Failure {
  uint64_t place = 0;     // Among those of all ranks.
  bool released = false;  // Whether it was another rank's doing.
  absl::Status error;
};

struct RankState {
  SimThread thread;                 // Its own.
  std::vector<SimThread*> workers;  // Those that have calls to run.
  bool returned = false;
  std::vector<Endpoint*> endpoints;  // Those that are open.
  std::atomic<int64_t> clock = 0;    // Virtual nanoseconds.
  std::vector<Failure> failures;     // Oldest first.
};

// Each waits for the next, and the last for the first.
using Cycle = std::vector<Endpoint*>;

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_RANK_STATE_H_
