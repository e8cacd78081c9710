// What a job is compared with. Both baselines know every size beforehand, and
// work in warm memory of their own.

#ifndef TREECOMM_BENCH_HARNESS_BASELINES_H_
#define TREECOMM_BENCH_HARNESS_BASELINES_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/bench/harness/flat.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/backend/device.h"

namespace treecomm::bench {

struct Baselines {
  // The floor: the backend's own call on one buffer of the job's bytes, and one
  // copy of those that must be copied.
  Action flat;
  // The same for each leaf in turn.
  Action leaf_by_leaf;

  // What the actions use.
  std::unique_ptr<Flat> backend;
  std::vector<Buffer> buffers;
};

// Called by every rank.
absl::StatusOr<Baselines> CreateBaselines(Communicator& comm, const Job& job);

// The traffic of all leaves together.
Traffic TotalTraffic(const Job& job);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_BASELINES_H_
