#include "treecomm/core/runtime/call.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "treecomm/core/base/annotate.h"

namespace treecomm::internal {

Call::Call(Context& context, const CallSpec& spec, Program* program)
    : context_(context),
      spec_(spec),
      program_(program),
      operation_(spec.operation),
      unchecked_(!spec.check && program == nullptr),
      info_{OperationName(spec.operation, program != nullptr), 0, spec.site} {}

absl::Status Call::Begin() {
  if (context_.link.closed()) [[unlikely]] {
    return absl::AbortedError(absl::StrCat("the communicator is closed: ",
                                           context_.link.status().message()));
  }
  if (context_.busy.exchange(true, std::memory_order_acquire)) [[unlikely]] {
    return absl::FailedPreconditionError(
        "the communicator is in use by another thread, or by a call that has "
        "not returned; give each thread its own, from Split");
  }
  begun_ = true;
  if (IsCollective(operation_)) {
    info_.sequence = ++context_.sequence;
  } else if (spec_.runs != nullptr) {
    info_.sequence = ++*spec_.runs;
  } else if (spec_.peer >= 0 && spec_.peer < size()) {
    PairState& pair = context_.pairs[spec_.peer];
    info_.sequence =
        ++(operation_ == Operation::kRecv ? pair.receives : pair.sends);
  }
  info_.deadline =
      Deadline::After(spec_.timeout.value_or(context_.options.timeout));
  context_.history.Begin(info_, spec_.peer);
  observed_ = context_.options.trace != nullptr || !location().is_host();
  if (observed_) begin_time_ = BeginSpan(info_.operation);
  return absl::OkStatus();
}

Call::~Call() {
  if (!begun_) return;
  if (observed_) EndSpan(info_.operation, info_.sequence, begin_time_);
  context_.descriptions.Trim();
  context_.memos.Trim();
  context_.history.End(outcome_);
  context_.busy.store(false, std::memory_order_release);
}

absl::Status Call::Failed(const absl::Status& error) {
  outcome_ = error.code();
  absl::Status named = Annotate(info_.ToString(), error);
  if (!begun_ || !absl::IsDeadlineExceeded(error)) return named;
  constexpr size_t kLatestCalls = 4;
  context_.history.End(outcome_);
  return absl::DeadlineExceededError(
      absl::StrCat(named.message(), "\nThe latest calls of rank ",
                   link().transport().world_rank(), ":\n  ",
                   absl::StrReplaceAll(context_.history.ToString(kLatestCalls),
                                       {{"\n", "\n  "}})));
}

absl::Status Call::CheckRank(std::string_view role, int rank) const {
  if (rank >= 0 && rank < size()) [[likely]]
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      role, " ", rank, " is not a rank of this communicator of ", size()));
}

absl::Status Call::Fatal(absl::Status status) const {
  const bool local =
      operation_ == Operation::kToHost || operation_ == Operation::kToDevice;
  if (local && absl::IsResourceExhausted(status)) return status;
  return link().Check(std::move(status));
}

absl::StatusOr<Buffer> Call::Allocate(int64_t bytes) const {
  if (bytes == 0) return Buffer();
  return Fatal(device().Allocate(bytes));
}

absl::Status Call::Synchronize() const {
  return link().Check(link().transport().Synchronize(info_));
}

int64_t Call::BeginSpan(std::string_view name) const {
  if (!location().is_host()) device().BeginRange(name);
  return context_.options.trace != nullptr ? link().transport().Now() : 0;
}

void Call::EndSpan(std::string_view name, uint64_t sequence,
                   int64_t begin) const {
  if (!location().is_host()) device().EndRange();
  if (Trace* trace = context_.options.trace.get()) {
    const Transport& transport = link().transport();
    trace->Add(transport.world_rank(), name, sequence, begin, transport.Now());
  }
}

}  // namespace treecomm::internal
