#include "treecomm/core/call/guarded_transport.h"

#include <chrono>
#include <iterator>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {

GuardedTransport::GuardedTransport(std::unique_ptr<Transport> transport)
    : transport_(std::move(transport)),
      rank_(transport_->rank()),
      size_(transport_->size()),
      world_rank_(transport_->world_rank()) {}

absl::Status GuardedTransport::status() const {
  const MutexLock lock(mutex_);
  return reason_;
}

absl::Status GuardedTransport::Close(absl::Status reason) {
  {
    const MutexLock lock(mutex_);
    reason_.Update(reason);
    closed_.store(true, std::memory_order_release);
  }
  transport_->Abort(reason);
  return reason;
}

absl::Status GuardedTransport::Fail(const absl::Status& status) {
  failed_at_ = Now();
  const bool keeps_code =
      absl::IsDeadlineExceeded(status) || absl::IsAborted(status);
  return Close(keeps_code ? status : absl::AbortedError(status.message()));
}

int64_t GuardedTransport::Now() {
  if (failed_at_ >= 0) return failed_at_;
  const int64_t system =
      std::chrono::nanoseconds(Deadline::Clock::now().time_since_epoch())
          .count();
  if (!closed()) clock_offset_ = transport_->Now() - system;
  return system + clock_offset_;
}

std::unique_ptr<Worker> GuardedTransport::CreateWorker() {
  return closed() ? nullptr : transport_->CreateWorker();
}

Stats GuardedTransport::Tally(absl::Span<const Transfer> batch) const {
  Stats tally = {.rounds = 1, .messages = std::ssize(batch)};
  for (const Transfer& transfer : batch) {
    if (transfer.scattered != nullptr) {
      const bool sends =
          transfer.kind == Transfer::Kind::kSend || transfer.peer == rank_;
      (sends ? tally.bytes_sent : tally.bytes_received) += transfer.bytes;
    }
    const bool to_all = transfer.kind == Transfer::Kind::kReduceScatter;
    if (transfer.src != nullptr) {
      tally.bytes_sent += transfer.bytes * (to_all ? size_ : 1);
    }
    if (transfer.dst == nullptr) continue;
    const bool from_all = transfer.kind == Transfer::Kind::kAllGather;
    tally.bytes_received += transfer.bytes * (from_all ? size_ - 1 : 1);
  }
  return tally;
}

absl::Status GuardedTransport::ExchangeSlots(const CallInfo& call,
                                             Transport::Bytes mine,
                                             size_t capacity,
                                             absl::Span<Transport::Bytes> all) {
  TC_RETURN_IF_ERROR(CheckOpen());
  return Check(transport_->ExchangeSlots(call, mine, capacity, all));
}

absl::Status GuardedTransport::ExchangeOnHost(
    const CallInfo& call, absl::Span<const Transfer> batch,
    std::shared_ptr<const void> memory, bool counted) {
  if (batch.empty()) return absl::OkStatus();
  TC_RETURN_IF_ERROR(CheckOpen());
  if (const Stats tally = Tally(batch); counted) {
    Count({.rounds = 1,
           .messages = tally.messages,
           .control_bytes = tally.bytes_sent + tally.bytes_received});
  }
  absl::Status status = Check(transport_->ExchangeOnHost(call, batch));
  if (!status.ok()) Abandon(std::move(memory));
  return status;
}

absl::Status GuardedTransport::Enqueue(const CallInfo& call,
                                       absl::Span<const Transfer> batch,
                                       const Stats& less_padding) {
  TC_RETURN_IF_ERROR(CheckOpen());
  Stats tally = Tally(batch);
  tally.bytes_sent += less_padding.bytes_sent;
  tally.bytes_received += less_padding.bytes_received;
  Count(tally);
  return Check(transport_->Enqueue(call, batch));
}

absl::Status GuardedTransport::Synchronize(const CallInfo& call) {
  TC_RETURN_IF_ERROR(CheckOpen());
  return Check(transport_->Synchronize(call));
}

absl::StatusOr<std::unique_ptr<Transport>> GuardedTransport::Split(
    const CallInfo& call, absl::Span<const int> members) {
  TC_RETURN_IF_ERROR(CheckOpen());
  Count({.rounds = 1, .messages = 1});
  auto child = transport_->Split(call, members);
  TC_RETURN_IF_ERROR(Check(child.status()));
  return child;
}

}  // namespace treecomm::internal
