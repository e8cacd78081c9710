// Workloads in which every rank gets every rank's tree. A rank's own is not
// copied, so the baselines gather in place.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/bench/workloads/workload.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

// The ranks' specs have the same keys.
absl::StatusOr<Job> GatherJob(Communicator& comm,
                              absl::FunctionRef<Tree(int rank)> spec_of) {
  Trees specs;
  for (int rank = 0; rank < comm.size(); ++rank) specs.push_back(spec_of(rank));
  Job job = {.pattern = Pattern::kAllGather};
  TC_ASSIGN_OR_RETURN(const Tree values,
                      RandomBits(specs[comm.rank()], comm.rank()));
  TC_ASSIGN_OR_RETURN(job.input, InDeviceMemory(comm, values));
  job.run = [&comm, input = job.input](Trees* results) {
    absl::StatusOr<Trees> all = AllGather(comm, input);
    if (!all.ok()) return all.status();
    if (results != nullptr) *results = *std::move(all);
    return absl::OkStatus();
  };
  job.prepare = [&comm, input = job.input] {
    return PrepareAllGather(comm, input);
  };
  job.expected = [specs]() -> absl::StatusOr<Trees> {
    Trees all(specs.size());
    for (size_t rank = 0; rank < specs.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(all[rank], RandomBits(specs[rank], rank));
    }
    return all;
  };
  job.leaves.resize(values.leaves().size());
  for (const Tree& spec : specs) {
    for (size_t i = 0; i < job.leaves.size(); ++i) {
      job.leaves[i].parts.push_back(TensorOf(spec.leaves()[i]).num_bytes());
      job.leaves[i].bytes += job.leaves[i].parts.back();
    }
  }
  return job;
}

absl::StatusOr<Job> Detections(Communicator& comm, int /*shrink*/) {
  return GatherJob(comm, [](int rank) {
    const int64_t count = 100 + 37 * rank;
    return Tree::Dict({{"boxes", Spec(DType::kF32, {count, 4})},
                       {"scores", Spec(DType::kF32, {count})},
                       {"labels", Spec(DType::kI64, {count})}});
  });
}

absl::StatusOr<Job> Features(Communicator& comm, int shrink) {
  return GatherJob(comm, [=](int rank) {
    return Spec(DType::kF32, {Shrunk(5000, shrink) + 13 * rank, 768});
  });
}

}  // namespace

std::vector<Workload> GatherWorkloads() {
  return {{"detections", Detections}, {"features", Features}};
}

// As in nccl-tests, `bytes` is what all ranks give together.
absl::StatusOr<Job> GatherOfSize(Communicator& comm, int64_t leaves,
                                 int64_t bytes) {
  Tree spec = VectorsSpec(leaves, std::max(4 * leaves, bytes / comm.size()));
  return GatherJob(comm, [&](int) { return spec; });
}

}  // namespace treecomm::bench
