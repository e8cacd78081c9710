// How well an asynchronous call hides behind other work. For each operation it
// times the blocking call, and then the same call submitted by ranks that sleep
// for that long before they wait. Perfect overlap is a ratio of 1, and none 2.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

constexpr int64_t kElements = int64_t{16} << 20;  // Of f32.
constexpr int kRepeats = 41;

using Operation = absl::Status (*)(Communicator&, const Tree&);

using Step = absl::FunctionRef<absl::Status()>;

// For each step, the median of the slowest rank's seconds. Steps take turns, so
// that their ratio holds on a machine that drifts.
absl::StatusOr<std::vector<double>> Time(Communicator& comm,
                                         std::initializer_list<Step> steps) {
  std::vector<std::vector<double>> samples(steps.size());
  for (size_t i = 0; i < kRepeats * steps.size(); ++i) {
    const size_t step = i % steps.size();
    TC_RETURN_IF_ERROR(Barrier(comm));
    const absl::Time start = absl::Now();
    TC_RETURN_IF_ERROR(steps.begin()[step]());
    TC_RETURN_IF_ERROR(comm.Synchronize());
    TC_ASSIGN_OR_RETURN(
        const Tree slowest,
        AllReduce(comm, absl::ToDoubleSeconds(absl::Now() - start),
                  {.op = ReduceOp::kMax}));
    samples[step].push_back(slowest.as<double>().value());
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : samples) {
    std::sort(seconds.begin(), seconds.end());
    medians.push_back(seconds[kRepeats / 2]);
  }
  return medians;
}

absl::Status Measure(Communicator& comm, std::string_view name,
                     Operation operation) {
  TC_ASSIGN_OR_RETURN(
      const Tree tree,
      ToDevice(comm, Tensor::Of(std::vector<float>(kElements, 1))));
  const auto call = [&](Communicator& own) { return operation(own, tree); };
  const auto alone = [&] { return call(comm); };
  TC_ASSIGN_OR_RETURN(const std::vector<double> first, Time(comm, {alone}));
  const double sleep = first[0];
  const auto together = [&] {
    const Pending pending = Submit(comm, call);
    absl::SleepFor(absl::Seconds(sleep));
    return pending.Wait();
  };
  TC_ASSIGN_OR_RETURN(const std::vector<double> seconds,
                      Time(comm, {alone, together}));
  if (comm.rank() == 0) {
    absl::PrintF(
        "%-10s on %s: call %.2f ms, sleep %.2f ms, together %.2f ms, ratio "
        "%.2f\n",
        name, comm.backend(), 1e3 * seconds[0], 1e3 * sleep, 1e3 * seconds[1],
        seconds[1] / std::max(seconds[0], sleep));
  }
  return absl::OkStatus();
}

absl::Status MeasureAll(Communicator& comm) {
  TC_RETURN_IF_ERROR(
      Measure(comm, "broadcast", [](Communicator& own, const Tree& tree) {
        return Broadcast(own, tree).status();
      }));
  TC_RETURN_IF_ERROR(
      Measure(comm, "mean", [](Communicator& own, const Tree& tree) {
        return AllReduce(own, tree, {.op = ReduceOp::kMean}).status();
      }));
  return Measure(comm, "all_gather", [](Communicator& own, const Tree& tree) {
    return AllGather(own, tree).status();
  });
}

}  // namespace
}  // namespace treecomm

int main() {
  auto world = treecomm::OpenWorld();
  const absl::Status status =
      world.ok() ? (*world)->Run(treecomm::MeasureAll, {.ranks = 2})
                 : world.status();
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.ToString());
  return status.ok() ? 0 : 1;
}
