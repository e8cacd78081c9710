#include "treecomm/core/runtime/call.h"

#include <atomic>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

CallMode ModeOf(const CallSpec& spec) {
  const bool runs = spec.operation == Operation::kRun ||
                    spec.operation == Operation::kRunPair;
  if (spec.prepared != nullptr && !runs) return CallMode::kPrepares;
  return spec.check ? CallMode::kChecked : CallMode::kUnchecked;
}

}  // namespace

Call::Call(CommunicatorState& state, const CallSpec& spec)
    : CallContext(state.resources, spec.operation, ModeOf(spec), spec.site),
      state_(state),
      spec_(spec) {}

absl::Status Call::Begin() {
  TC_RETURN_IF_ERROR(transport().Check(state_.tasks.AwaitAll()));
  if (transport().closed()) [[unlikely]] {
    return absl::AbortedError(absl::StrCat("the communicator is closed: ",
                                           transport().status().message()));
  }
  if (state_.in_call.exchange(true, std::memory_order_acquire)) [[unlikely]] {
    return absl::FailedPreconditionError(
        "the communicator is in use by another thread, or by a call that has "
        "not returned; give each thread its own, from Split or Duplicate");
  }
  if (IsCollective(operation())) {
    info().sequence = ++state_.protocol.sequence;
  } else if (operation() == Operation::kRunPair) {
    info().sequence = ++prepared()->runs;
  } else if (spec_.peer >= 0 && spec_.peer < size()) {
    PairState& pair = state_.protocol.pairs[spec_.peer];
    info().sequence =
        ++(operation() == Operation::kRecv ? pair.receives : pair.sends);
  }
  info().deadline =
      Deadline::After(spec_.timeout.value_or(state_.options.timeout));
  state_.history.Begin(info(), spec_.peer);
  whole_call_.emplace(*this, info().operation, info().sequence);
  return absl::OkStatus();
}

Call::~Call() {
  if (!whole_call_) return;
  state_.work.Clear();
  whole_call_.reset();
  state_.protocol.schemas.Trim();
  state_.cache.Trim();
  state_.history.End(outcome_);
  state_.in_call.store(false, std::memory_order_release);
}

absl::Status Call::Failed(const absl::Status& error) {
  outcome_ = error.code();
  absl::Status named = Annotate(info().ToString(), error);
  if (!whole_call_ || !absl::IsDeadlineExceeded(error)) return named;
  constexpr size_t kLatestCalls = 4;
  state_.history.End(outcome_);
  return absl::DeadlineExceededError(
      absl::StrCat(named.message(), "\nThe latest calls of rank ",
                   transport().world_rank(), ":\n  ",
                   absl::StrReplaceAll(state_.history.ToString(kLatestCalls),
                                       {{"\n", "\n  "}})));
}

}  // namespace treecomm::internal
