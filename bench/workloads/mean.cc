// Workloads in which every rank gets the mean of a tree.

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

// The leaves of `spec` have one dtype.
absl::StatusOr<Job> MeanJob(Communicator& comm, const Tree& spec) {
  Job job = {.pattern = Pattern::kAllReduce};
  TC_ASSIGN_OR_RETURN(const Tree values,
                      Summands(spec, comm.rank(), comm.size()));
  TC_ASSIGN_OR_RETURN(job.input, InDeviceMemory(comm, values));
  const ReduceOptions mean = {.op = ReduceOp::kMean};
  job.run = [&comm, input = job.input, mean](Trees* results) {
    return Deliver(AllReduce(comm, input, mean), results);
  };
  job.prepare = [&comm, input = job.input, mean] {
    return PrepareAllReduce(comm, input, mean);
  };
  job.expected = [spec]() -> absl::StatusOr<Trees> {
    TC_ASSIGN_OR_RETURN(Tree tree, Multiples(spec, 1));
    return Trees{std::move(tree)};
  };
  for (const Leaf& leaf : spec.leaves()) {
    job.dtype = TensorOf(leaf).dtype();
    job.leaves.push_back({.bytes = TensorOf(leaf).num_bytes()});
  }
  return job;
}

absl::StatusOr<Job> Metrics(Communicator& comm, int /*shrink*/) {
  std::vector<std::pair<Key, Tree>> items;
  for (int i = 0; i < 32; ++i) {
    items.emplace_back(absl::StrCat("metric", i), Spec(DType::kF32, {}));
  }
  return MeanJob(comm, Tree::Dict(std::move(items)));
}

absl::StatusOr<Job> Gradients(Communicator& comm, int shrink) {
  return MeanJob(comm, StateDictSpec(shrink));
}

}  // namespace

std::vector<Workload> MeanWorkloads() {
  return {{"metrics", Metrics}, {"gradients", Gradients}};
}

absl::StatusOr<Job> MeanOfSize(Communicator& comm, int64_t leaves,
                               int64_t bytes) {
  return MeanJob(comm, VectorsSpec(leaves, bytes));
}

}  // namespace treecomm::bench
