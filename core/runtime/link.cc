#include "treecomm/core/runtime/link.h"

#include <utility>

namespace treecomm::internal {

absl::Status Link::status() const {
  const std::lock_guard lock(mutex_);
  return reason_;
}

absl::Status Link::Close(absl::Status reason) {
  {
    const std::lock_guard lock(mutex_);
    reason_.Update(reason);
    closed_.store(true, std::memory_order_release);
  }
  transport_->Abort(reason);
  return reason;
}

absl::Status Link::Fail(const absl::Status& status) {
  if (absl::IsDeadlineExceeded(status) || absl::IsAborted(status)) {
    return Close(status);
  }
  return Close(absl::AbortedError(status.message()));
}

Stats Link::Tally(absl::Span<const Transfer> batch) const {
  Stats tally = {.rounds = 1, .messages = std::ssize(batch)};
  for (const Transfer& transfer : batch) {
    if (transfer.src != nullptr) tally.bytes_sent += transfer.bytes;
    if (transfer.dst == nullptr) continue;
    const bool from_all = transfer.kind == Transfer::Kind::kAllGather;
    tally.bytes_received += transfer.bytes * (from_all ? size_ - 1 : 1);
  }
  return tally;
}

absl::Status Link::ExchangeOnHost(const CallInfo& call,
                                  absl::Span<const Transfer> batch,
                                  std::shared_ptr<const void> memory) {
  if (batch.empty()) return absl::OkStatus();
  const Stats tally = Tally(batch);
  Count({.rounds = 1,
         .messages = tally.messages,
         .control_bytes = tally.bytes_sent + tally.bytes_received});
  absl::Status status = Check(transport_->ExchangeOnHost(call, batch));
  if (!status.ok()) transport_->Abandon(std::move(memory));
  return status;
}

absl::Status Link::Enqueue(const CallInfo& call,
                           absl::Span<const Transfer> batch) {
  Count(Tally(batch));
  return Check(transport_->Enqueue(call, batch));
}

}  // namespace treecomm::internal
