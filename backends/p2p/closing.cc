#include "treecomm/backends/p2p/closing.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/core/base/rank_list.h"

namespace treecomm::internal::p2p {
namespace {

constexpr std::string_view kFromPeer = "treecomm/from_peer";

}  // namespace

absl::Status PeerError(std::string_view cause) {
  absl::Status status = absl::AbortedError(cause);
  status.SetPayload(kFromPeer, absl::Cord());
  return status;
}

absl::Status WaitedTooLong(const Deadline& deadline,
                           absl::Span<const int> ranks) {
  return absl::DeadlineExceededError(
      absl::StrCat("waited ", absl::FormatDuration(deadline.timeout()), " for ",
                   RankList(ranks)));
}

std::string CauseForPeers(const absl::Status& error, int rank) {
  std::string cause(error.message());
  if (!error.GetPayload(kFromPeer).has_value()) {
    cause = absl::StrCat("rank ", rank, " closed the communicator: ", cause);
  }
  cause.resize(std::min(cause.size(), kMaxCauseBytes));
  return cause;
}

bool StopFlag::Set(const absl::Status& reason) {
  const MutexLock lock(mutex_);
  reason_.Update(absl::AbortedError(reason.message()));
  return !is_set_.exchange(true);
}

absl::Status StopFlag::Reason() const {
  const MutexLock lock(mutex_);
  return reason_;
}

}  // namespace treecomm::internal::p2p
