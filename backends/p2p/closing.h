// Why a channel has closed, and how its peers hear of it. A failure spreads
// from rank to rank with its text unchanged, so that all of them name the first
// cause.

#ifndef TREECOMM_BACKENDS_P2P_CLOSING_H_
#define TREECOMM_BACKENDS_P2P_CLOSING_H_

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::p2p {

// Aborted, for what has happened to another rank. `cause` names that rank.
absl::Status PeerError(std::string_view cause);

// DeadlineExceeded, for a wait on `ranks`, which are sorted.
absl::Status WaitedTooLong(const Deadline& deadline,
                           absl::Span<const int> ranks);

// The cause that `rank` tells its peers when `error` closes its channel.
inline constexpr size_t kMaxCauseBytes = 500;
std::string CauseForPeers(const absl::Status& error, int rank);

// Keeps the first reason for which a channel stopped. Thread-safe.
class StopFlag {
 public:
  // Whether this reason is the first.
  bool Set(const absl::Status& reason);
  bool is_set() const { return is_set_.load(); }
  // OK, or else Aborted with that reason.
  absl::Status status() const { return is_set() ? Reason() : absl::OkStatus(); }

 private:
  absl::Status Reason() const;

  mutable absl::Mutex mutex_;
  std::atomic<bool> is_set_ = false;
  absl::Status reason_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_CLOSING_H_
