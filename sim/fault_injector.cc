#include "treecomm/sim/fault_injector.h"

#include "absl/strings/str_cat.h"
#include "treecomm/sim/random.h"

namespace treecomm {

std::string Fault::ToString() const {
  const std::string where = absl::StrCat(
      " rank ", rank,
      kind == Kind::kFailAllocation ? " at allocation " : " at transport call ",
      at);
  if (kind == Kind::kDelay) {
    return absl::StrCat("delay", where, " by ", absl::FormatDuration(delay));
  }
  return absl::StrCat(kind == Kind::kKill ? "kill" : "fail", where);
}

namespace internal {
namespace {

using Kind = Fault::Kind;

// Half the faults of calls are delays, spread evenly over the powers of two
// from a microsecond to a second.
Fault RandomFault(uint64_t key, int rank, int64_t at, bool allocation) {
  if (allocation) return {Kind::kFailAllocation, rank, at};
  switch (Draw(key, 1) % 4) {
    case 0:
      return {Kind::kKill, rank, at};
    case 1:
      return {Kind::kFailCall, rank, at};
    default:
      return {Kind::kDelay, rank, at,
              absl::Microseconds(1 << (Draw(key, 2) % 21))};
  }
}

}  // namespace

absl::Status FaultInjector::Validate(int ranks, const SimOptions& options) {
  if (!(options.fault_rate >= 0 && options.fault_rate <= 1)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "fault_rate is ", options.fault_rate, ", and must be from 0 to 1"));
  }
  if (options.fault_rate > 0 && !options.seed.has_value()) {
    return absl::InvalidArgumentError("fault_rate needs a seed");
  }
  for (const Fault& fault : options.faults) {
    std::string flaw;
    if (fault.rank < 0 || fault.rank >= ranks) {
      flaw = absl::StrCat("there are ", ranks, " ranks");
    } else if (fault.at < 0) {
      flaw = "they are counted from 0";
    } else if (fault.delay < absl::ZeroDuration() ||
               fault.delay == absl::InfiniteDuration()) {
      flaw = "a delay is finite and not negative";
    } else {
      continue;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("cannot ", fault.ToString(), ": ", flaw));
  }
  return absl::OkStatus();
}

FaultInjector::FaultInjector(int ranks, const SimOptions& options)
    // Inverted, to be independent of the schedule's numbers.
    : seed_(~options.seed.value_or(0)),
      rate_(options.fault_rate),
      ranks_(ranks) {
  for (const Fault& fault : options.faults) {
    ranks_[fault.rank].script.push_back(fault);
  }
}

std::vector<Fault> FaultInjector::Next(int rank, bool allocation) {
  Rank& state = ranks_[rank];
  const MutexLock lock(state.mutex);
  const int64_t at = (allocation ? state.allocations : state.calls)++;
  std::vector<Fault> faults;
  for (const Fault& fault : state.script) {
    if (fault.at == at && (fault.kind == Kind::kFailAllocation) == allocation) {
      faults.push_back(fault);
    }
  }
  const uint64_t key = Draw(Draw(seed_, 2 * rank + allocation), at);
  if (static_cast<double>(Draw(key, 0) >> 11) * 0x1p-53 < rate_) {
    faults.push_back(RandomFault(key, rank, at, allocation));
  }
  state.happened.insert(state.happened.end(), faults.begin(), faults.end());
  return faults;
}

void FaultInjector::Report(SimReport& report) {
  for (Rank& state : ranks_) {
    const MutexLock lock(state.mutex);
    report.transport_calls.push_back(state.calls);
    report.allocations.push_back(state.allocations);
    report.faults.insert(report.faults.end(), state.happened.begin(),
                         state.happened.end());
  }
}

}  // namespace internal
}  // namespace treecomm
