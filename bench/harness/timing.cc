#include "treecomm/bench/harness/timing.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kMaxSamplesPerTurn = 200;
// A call that takes longer gains nothing from what the last left in the caches.
constexpr double kMaxSecondsToWarm = 0.03;

// This rank's time.
absl::StatusOr<double> Sample(Communicator& comm, const Action& action) {
  const bool enqueues = !comm.location().is_host();
  // A rank may have fallen asleep in the first barrier, and leave it late.
  TC_RETURN_IF_ERROR(Barrier(comm));
  TC_RETURN_IF_ERROR(Barrier(comm));
  const Clock::time_point start = Clock::now();
  TC_RETURN_IF_ERROR(action());
  if (enqueues) TC_RETURN_IF_ERROR(comm.Synchronize());
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Roughly how long each action takes, once it has run before.
absl::StatusOr<std::vector<double>> Estimate(Communicator& comm,
                                             absl::Span<const Action> actions) {
  std::vector<double> seconds;
  for (const Action& action : actions) {
    TC_ASSIGN_OR_RETURN(const double first, Sample(comm, action));
    TC_ASSIGN_OR_RETURN(const double second, Sample(comm, action));
    seconds.push_back(std::min(first, second));
  }
  return LargestOverRanks(comm, seconds);
}

}  // namespace

absl::StatusOr<std::vector<double>> LargestOverRanks(
    Communicator& comm, const std::vector<double>& values) {
  TC_ASSIGN_OR_RETURN(const Tree largest, AllReduce(comm, Tensor::Of(values),
                                                    {.op = ReduceOp::kMax}));
  TC_ASSIGN_OR_RETURN(const Tree on_host, ToHost(comm, largest));
  TC_ASSIGN_OR_RETURN(const Tensor tensor, on_host.as<Tensor>());
  return tensor.ToVector<double>();
}

absl::StatusOr<std::vector<Timing>> TimeInTurns(
    Communicator& comm, absl::Span<const Action> actions,
    const TimingOptions& options) {
  TC_ASSIGN_OR_RETURN(const std::vector<double> estimates,
                      Estimate(comm, actions));
  const double turn_seconds =
      options.seconds / options.turns / static_cast<double>(actions.size());
  std::vector<std::vector<double>> samples(actions.size());
  for (int turn = 0; turn < options.turns; ++turn) {
    for (size_t place = 0; place < actions.size(); ++place) {
      const size_t i = (turn + place) % actions.size();
      if (estimates[i] < kMaxSecondsToWarm) {
        TC_RETURN_IF_ERROR(Sample(comm, actions[i]).status());
      }
      const int count = static_cast<int>(
          std::clamp(turn_seconds / std::max(estimates[i], 1e-9), 1.0,
                     kMaxSamplesPerTurn));
      for (int n = 0; n < count; ++n) {
        TC_ASSIGN_OR_RETURN(samples[i].emplace_back(),
                            Sample(comm, actions[i]));
      }
    }
  }

  std::vector<Timing> timings;
  for (const std::vector<double>& mine : samples) {
    TC_ASSIGN_OR_RETURN(std::vector<double> slowest,
                        LargestOverRanks(comm, mine));
    std::ranges::sort(slowest);
    timings.push_back({slowest[slowest.size() / 2], std::ssize(slowest)});
  }
  return timings;
}

}  // namespace treecomm::bench
