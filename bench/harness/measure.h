// Checks a job's results, and measures it beside its baselines.

#ifndef TREECOMM_BENCH_HARNESS_MEASURE_H_
#define TREECOMM_BENCH_HARNESS_MEASURE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/bench/harness/timing.h"
#include "treecomm/bench/workloads/workload.h"

namespace treecomm::bench {

struct Measurement {
  std::string name;
  int ranks = 0;
  int64_t leaves = 0;
  int64_t bytes = 0;
  // Bus bandwidth over algorithm bandwidth, as nccl-tests defines them.
  double bus_factor = 1;
  // Of a call that is not the first.
  int64_t rounds = 0;
  // Of the first call, on the rank that used most. Known on the host alone.
  struct Memory {
    // Pooled memory: results and staging.
    int64_t peak_bytes;
    // What it used beside its results, over the communicator's bound on that.
    double staging_share;
  };
  std::optional<Memory> memory;

  // With its checks, and with its results made and dropped.
  Timing treecomm;
  std::optional<Timing> prepared;
  Timing flat;
  Timing leaf_by_leaf;
};

// Every rank calls these, with a job that has not run yet. A wrong result is an
// error.
absl::Status CheckFirstCall(Communicator& comm, const Job& job);
absl::StatusOr<Measurement> Measure(Communicator& comm, const Job& job,
                                    const TimingOptions& options);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_MEASURE_H_
