#include "treecomm/backends/nccl/pending_work.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {

Peers::Peers(absl::Span<const Transfer> batch) {
  for (const Transfer& transfer : batch) {
    if (transfer.kind != Transfer::Kind::kSend &&
        transfer.kind != Transfer::Kind::kRecv) {
      count_ = 0;
      return;
    }
    const int* known = ranks_.data();
    if (std::count(known, known + count_, transfer.peer) != 0) continue;
    more_ = count_ == ranks_.size();
    if (!more_) ranks_[count_++] = transfer.peer;
  }
}

absl::Status Peers::TimedOut(const CallInfo& call) const {
  std::string whom = "the other ranks";
  if (count_ > 0) {
    std::vector<int> sorted(ranks_.data(), ranks_.data() + count_);
    std::sort(sorted.begin(), sorted.end());
    whom = absl::StrCat(RankList(sorted), more_ ? " and others" : "");
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "timed out after ", absl::FormatDuration(call.deadline.timeout()),
      " waiting for ", whom));
}

absl::Status PendingWork::Open() {
  for (Entry& entry : ring_) {
    TC_ASSIGN_OR_RETURN(entry.event, cuda_.CreateEvent());
  }
  return absl::OkStatus();
}

void PendingWork::Close() {
  size_ = 0;
  for (Entry& entry : ring_) {
    if (entry.event != nullptr) {
      cuda_.DestroyEvent(std::exchange(entry.event, nullptr));
    }
  }
}

absl::Status PendingWork::Add(const CallInfo& call, const Peers& peers,
                              Stream stream) {
  size_ = std::min(size_ + 1, ring_.size());
  Entry& entry = at(size_ - 1);
  entry.call = call;
  entry.peers = peers;
  return cuda_.Record(entry.event, stream);
}

absl::Status PendingWork::ForgetDone() {
  for (; size_ > 0; --size_, ++oldest_) {
    TC_ASSIGN_OR_RETURN(const bool done, cuda_.IsDone(at(0).event));
    if (!done) break;
  }
  return absl::OkStatus();
}

const PendingWork::Entry* PendingWork::FindOverdue() {
  for (size_t index = 0; index < size_; ++index) {
    if (at(index).call.deadline.Passed()) return &at(index);
  }
  return nullptr;
}

absl::Status PendingWork::Check() {
  TC_RETURN_IF_ERROR(ForgetDone());
  if (FindOverdue() == nullptr) return absl::OkStatus();
  // This thread may have been held up since it looked, so look once more.
  cuda_.Pause(Awaited::kGpu, 0);
  TC_RETURN_IF_ERROR(ForgetDone());
  const Entry* overdue = FindOverdue();
  if (overdue == nullptr) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("the GPU's work for ", overdue->call.ToString(), " ",
                   overdue->peers.TimedOut(overdue->call).message()));
}

}  // namespace treecomm::internal::gpu
