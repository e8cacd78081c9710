// Times several actions side by side, on all ranks.
//
// A sample is one call after a barrier, on the slowest rank, up to the end of
// its work on the device. The actions take turns, so that a machine whose speed
// drifts slows them alike.

#ifndef TREECOMM_BENCH_HARNESS_TIMING_H_
#define TREECOMM_BENCH_HARNESS_TIMING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/bench/harness/flat.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::bench {

struct Timing {
  double seconds = 0;  // The median.
  int64_t samples = 0;
};

struct TimingOptions {
  // For all actions together. Slow ones take longer, to have their turns.
  double seconds = 1;
  int turns = 11;
};

// Every rank calls this, and gets the same timing for each action.
absl::StatusOr<std::vector<Timing>> TimeInTurns(
    Communicator& comm, absl::Span<const Action> actions,
    const TimingOptions& options);

// The largest of the ranks' values, place by place.
absl::StatusOr<std::vector<double>> LargestOverRanks(
    Communicator& comm, const std::vector<double>& values);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_TIMING_H_
