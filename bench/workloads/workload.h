// What a benchmark needs to know of a workload. Each rank builds its own Job.
//
//   TC_ASSIGN_OR_RETURN(Job job, workload.build(comm, /*shrink=*/1));
//   TC_RETURN_IF_ERROR(job.run(nullptr));

#ifndef TREECOMM_BENCH_WORKLOADS_WORKLOAD_H_
#define TREECOMM_BENCH_WORKLOADS_WORKLOAD_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::bench {

using Trees = std::vector<Tree>;

// The flat collective that moves the same bytes.
enum class Pattern : uint8_t {
  kBroadcast,  // From rank 0.
  kAllReduce,
  kAllGather,
  kAllToAll,
  kReduceScatter,
};

// What the flat collective moves for one leaf, or for all, in bytes.
struct Traffic {
  // The whole buffer, which is S in nccl-tests' formulas.
  int64_t bytes = 0;
  // By rank: the parts of an all-gather or a reduce-scatter, or what an
  // all-to-all sends there.
  std::vector<int64_t> parts = {};
  // By rank: what an all-to-all gets from there.
  std::vector<int64_t> received = {};
  // Strided at either end, or staying on this rank and yet to be copied.
  int64_t copied = 0;
};

struct Job {
  // On the communicator's device.
  Tree input = {};
  // One checked call. It drops its results unless it is given a place for them.
  std::function<absl::Status(Trees* results)> run = {};
  // Null if the workload cannot be prepared.
  std::function<absl::StatusOr<Prepared>()> prepare = {};
  // What the first call must give, worked out on the host without treecomm's
  // operations.
  std::function<absl::StatusOr<Trees>()> expected = {};

  Pattern pattern = Pattern::kBroadcast;
  DType dtype = DType::kU8;  // Of a sum.
  std::vector<Traffic> leaves = {};
};

struct Workload {
  std::string name;
  // `shrink` divides the large dims, for a quick check.
  std::function<absl::StatusOr<Job>(Communicator& comm, int shrink)> build;
};

// The standard workloads, by the operation that they use.
std::vector<Workload> BroadcastWorkloads();
std::vector<Workload> MeanWorkloads();
std::vector<Workload> GatherWorkloads();
std::vector<Workload> RedistributeWorkloads();

// The same operations on a list of `leaves` f32 vectors of `bytes` in all.
absl::StatusOr<Job> BroadcastOfSize(Communicator& comm, int64_t leaves,
                                    int64_t bytes);
absl::StatusOr<Job> MeanOfSize(Communicator& comm, int64_t leaves,
                               int64_t bytes);
absl::StatusOr<Job> GatherOfSize(Communicator& comm, int64_t leaves,
                                 int64_t bytes);
// From Shard(0) to Replicate.
absl::StatusOr<Job> ReshardOfSize(Communicator& comm, int64_t leaves,
                                  int64_t bytes);

// The standard workloads of these names. "all" is every one.
absl::StatusOr<std::vector<Workload>> FindWorkloads(
    absl::Span<const std::string> names);

// The last step of a Job::run.
inline absl::Status Deliver(absl::StatusOr<Tree>&& result, Trees* results) {
  if (!result.ok()) return result.status();
  if (results != nullptr) *results = {*std::move(result)};
  return absl::OkStatus();
}

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_WORKLOADS_WORKLOAD_H_
