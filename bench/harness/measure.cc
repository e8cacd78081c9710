#include "treecomm/bench/harness/measure.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/bench/harness/baselines.h"
#include "treecomm/bench/workloads/values.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

double BusFactor(Pattern pattern, double ranks) {
  if (pattern == Pattern::kBroadcast) return 1;
  return (pattern == Pattern::kAllReduce ? 2 : 1) * (ranks - 1) / ranks;
}

absl::Status Check(Communicator& comm, const Job& job,
                   absl::Span<const Tree> results) {
  TC_ASSIGN_OR_RETURN(const Trees expected, job.expected());
  if (results.size() != expected.size()) {
    return absl::InternalError("the result has the wrong number of trees");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    TC_ASSIGN_OR_RETURN(const Tree actual, ToHost(comm, results[i]));
    TC_RETURN_IF_ERROR(ExpectSame(actual, expected[i]));
  }
  return absl::OkStatus();
}

// The bytes of the results that do not share the memory of an input.
int64_t NewBytes(const Tree& input, const Trees& results) {
  std::unordered_set<const void*> inputs;
  for (const Leaf& leaf : input.leaves()) {
    if (!leaf.is_null()) inputs.insert(TensorOf(leaf).owner().get());
  }
  int64_t bytes = 0;
  for (const Tree& result : results) {
    for (const Leaf& leaf : result.leaves()) {
      const Tensor& tensor = TensorOf(leaf);
      if (!inputs.contains(tensor.owner().get())) bytes += tensor.num_bytes();
    }
  }
  return bytes;
}

// Makes two calls, on a device that has served no other job.
absl::Status CountRoundsAndMemory(Communicator& comm, const Job& job,
                                  Measurement& measurement) {
  Trees results;
  comm.device().ReleaseUnusedMemory();  // The peak starts over, at the inputs.
  const std::optional<HostMemoryStats> inputs =
      GetHostMemoryStats(comm.device());
  TC_RETURN_IF_ERROR(job.run(&results));
  const std::optional<HostMemoryStats> memory =
      GetHostMemoryStats(comm.device());
  TC_RETURN_IF_ERROR(Check(comm, job, results));
  const int64_t peak =
      memory && inputs ? memory->peak_bytes_in_use - inputs->bytes_in_use : 0;
  const int64_t beside = peak - NewBytes(job.input, results);
  results.clear();

  const Stats before = comm.stats();
  TC_RETURN_IF_ERROR(job.run(nullptr));
  const int64_t rounds = (comm.stats() - before).rounds;
  TC_ASSIGN_OR_RETURN(const std::vector<double> largest,
                      LargestOverRanks(comm, {static_cast<double>(rounds),
                                              static_cast<double>(peak),
                                              static_cast<double>(beside)}));
  measurement.rounds = static_cast<int64_t>(largest[0]);
  if (memory) {
    measurement.memory = {
        .peak_bytes = static_cast<int64_t>(largest[1]),
        .staging_share =
            largest[2] / static_cast<double>(comm.options().staging_bytes)};
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFirstCall(Communicator& comm, const Job& job) {
  Trees results;
  TC_RETURN_IF_ERROR(job.run(&results));
  return Check(comm, job, results);
}

absl::StatusOr<Measurement> Measure(Communicator& comm, const Job& job,
                                    const TimingOptions& options) {
  Measurement measurement = {.ranks = comm.size(),
                             .leaves = std::ssize(job.leaves),
                             .bytes = TotalTraffic(job).bytes,
                             .bus_factor = BusFactor(job.pattern, comm.size())};
  TC_RETURN_IF_ERROR(CountRoundsAndMemory(comm, job, measurement));

  std::optional<Prepared> prepared;
  if (job.prepare) {
    TC_ASSIGN_OR_RETURN(prepared, job.prepare());
    TC_RETURN_IF_ERROR(prepared->Run());
    TC_RETURN_IF_ERROR(Check(comm, job, prepared->results()));
  }
  TC_ASSIGN_OR_RETURN(const Baselines baselines, CreateBaselines(comm, job));
  std::vector<Action> actions = {[&] { return job.run(nullptr); },
                                 baselines.flat, baselines.leaf_by_leaf};
  if (prepared) actions.emplace_back([&] { return prepared->Run(); });

  TC_ASSIGN_OR_RETURN(const std::vector<Timing> timings,
                      TimeInTurns(comm, actions, options));
  measurement.treecomm = timings[0];
  measurement.flat = timings[1];
  measurement.leaf_by_leaf = timings[2];
  if (prepared) measurement.prepared = timings[3];
  return measurement;
}

}  // namespace treecomm::bench
