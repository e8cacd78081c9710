#include "treecomm/backends/mpi/group.h"

#include <mpi.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/backoff.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// Looks at a request before the clock is read at all.
constexpr int kQuickTests = 32;
// After a rank has failed, the time left to a call that does not depend on it.
// That rank may have completed the same call, which should then succeed here.
constexpr absl::Duration kGrace = absl::Seconds(2);
// The time given to receives that had begun when their call failed.
constexpr absl::Duration kDrainTime = absl::Seconds(1);
// In a larger group an end tells only the ranks that it is connected to, or
// that wait for its slot. Those pass a failure on.
constexpr int kMaxRanksAllTold = 64;
// An MPI may send a message of this size by rendezvous, so that the send ends
// only when the receiver has acknowledged it. By default Open MPI does so from
// just under 4 KiB in shared memory, and MPICH from just under 8 KiB.
constexpr int kRendezvousBytes = 4000;

}  // namespace

absl::StatusOr<std::shared_ptr<Group>> Group::Create(
    std::shared_ptr<Channel> channel) {
  auto group = std::make_shared<Group>(channel);
  TC_ASSIGN_OR_RETURN(const int id, channel->Add(group));
  group->address_ = {channel->rank(), id};
  return group;
}

Group::Group(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

void Group::SetMembers(std::vector<Address> members) {
  const std::lock_guard lock(call_mutex_);
  members_ = std::move(members);
  rank_ = static_cast<int>(
      std::ranges::find(members_, address_.rank, &Address::rank) -
      members_.begin());
  peers_.resize(members_.size());
  peers_in_call_.reserve(members_.size());
  large_peers_.reserve(members_.size());
}

absl::Status Group::Call(absl::FunctionRef<absl::Status()> body) {
  const std::lock_guard lock(call_mutex_);
  absl::Status status = stopped_ ? StopReason() : body();
  if (status.ok()) {
    for (int peer : peers_in_call_) {
      peers_[peer].completed = peers_[peer].posted;
    }
    peers_in_call_.clear();
  } else {
    Stop(status, status.code());
    Close();
  }
  return status;
}

Group::Posted& Group::NewMessage(int peer, int bytes, bool is_receive,
                                 int* received) {
  Peer& counts = peers_[peer];
  if (counts.posted++ == counts.completed) peers_in_call_.push_back(peer);
  // A slot's size says nothing of what will come.
  if (received == nullptr) posted_bytes_ += bytes;
  return posted_.emplace_back(
      Posted{MPI_REQUEST_NULL, peer, bytes, received, is_receive});
}

void Group::Send(int peer, Lane lane, const std::byte* src, int bytes) {
  Posted& message = NewMessage(peer, bytes, /*is_receive=*/false, nullptr);
  const Address to = members_[peer];
  const int code = MPI_Isend(src, bytes, MPI_BYTE, to.rank, to.Tag(lane),
                             channel_->comm(), &message.request);
  ++unreceived_;
  if (code != MPI_SUCCESS) [[unlikely]] {
    message.request = MPI_REQUEST_NULL;
    error_.Update(MpiStatus(code, absl::StrCat("a send to rank ", peer)));
  }
}

void Group::Receive(int peer, Lane lane, std::byte* dst, int bytes,
                    int* received) {
  Posted& message = NewMessage(peer, bytes, /*is_receive=*/true, received);
  const int code =
      MPI_Irecv(dst, bytes, MPI_BYTE, members_[peer].rank, address_.Tag(lane),
                channel_->comm(), &message.request);
  if (code != MPI_SUCCESS) [[unlikely]] {
    message.request = MPI_REQUEST_NULL;
    error_.Update(MpiStatus(code, absl::StrCat("a receive from rank ", peer)));
  }
}

bool Group::Test(Posted& message) {
  if (message.request == MPI_REQUEST_NULL) return true;
  int done = 0;
  MPI_Status status;
  const int code = MPI_Test(&message.request, &done, &status);
  if (code != MPI_SUCCESS) [[unlikely]] {
    error_.Update(MpiStatus(
        code, absl::StrCat(message.is_receive ? "a receive from" : "a send to",
                           " rank ", message.peer)));
    return true;
  }
  if (!done || !message.is_receive || closed_) return done != 0;

  --unreceived_;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  if (message.received != nullptr) {
    *message.received = message.bytes = bytes;
  } else if (bytes != message.bytes) [[unlikely]] {
    error_.Update(absl::AbortedError(
        absl::StrCat("rank ", message.peer, " sent ", bytes, " bytes where ",
                     message.bytes, " were expected")));
  }
  return true;
}

absl::Status Group::WaitFor(size_t index, const Deadline& deadline) {
  for (int i = 0; i < kQuickTests; ++i) {
    if (Test(posted_[index]) || !error_.ok()) return error_;
  }
  return WaitPatiently(index, deadline);
}

absl::Status Group::WaitForAll(const Deadline& deadline) {
  // A receive can end while MPI still holds its acknowledgement for lack of
  // buffers. If this rank then stopped calling MPI, the send would never end.
  // So a receiver stays until the sender confirms that its sends have ended.
  // That must not wait for the sender's receives: in a chain of SendRecv those
  // may come only after this rank has returned.
  const size_t count = posted_.size();
  for (const bool receives : {false, true}) {
    large_peers_.clear();
    for (size_t i = count; i-- > 0;) {
      if (posted_[i].is_receive != receives) continue;
      TC_RETURN_IF_ERROR(WaitFor(i, deadline));
      const Posted& message = posted_[i];
      if (message.bytes >= kRendezvousBytes &&
          !std::exchange(peers_[message.peer].is_large, true)) {
        large_peers_.push_back(message.peer);
      }
    }
    for (const int peer : large_peers_) {
      peers_[peer].is_large = false;
      if (receives) {
        Receive(peer, Lane::kConfirm, nullptr, 0);
      } else {
        Send(peer, Lane::kConfirm, nullptr, 0);
      }
    }
  }
  for (size_t i = count; i < posted_.size(); ++i) {
    TC_RETURN_IF_ERROR(WaitFor(i, deadline));
  }
  posted_.clear();
  posted_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status Group::WaitPatiently(size_t index, const Deadline& deadline) {
  Deadline grace;
  for (const Backoff backoff(channel_->crowded(), posted_bytes_);;
       backoff.Pause()) {
    // Read first, so that a rank that was not running gets a last look.
    const bool late = deadline.Passed();
    const bool out_of_grace = grace.Passed();
    for (int i = 0; i < 4; ++i) {
      if (Test(posted_[index])) return error_;
    }
    if (stopped_) return StopReason();
    if (late) {
      const std::vector<int> awaited = AwaitedRanks();
      if (awaited.empty()) return error_;
      return absl::DeadlineExceededError(
          absl::StrCat("waited ", absl::FormatDuration(deadline.timeout()),
                       " for ", RankList(awaited)));
    }
    TC_RETURN_IF_ERROR(CheckPeers());
    if (out_of_grace) return PeerFailure();
    if (has_notices_ && grace.is_never() && !PeerFailure().ok()) {
      grace = Deadline::After(kGrace);
    }
  }
}

std::vector<int> Group::AwaitedRanks() {
  std::vector<int> ranks;
  for (Posted& message : posted_) {
    if (!Test(message)) ranks.push_back(message.peer);
  }
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

absl::Status Group::CheckPeers() {
  TC_RETURN_IF_ERROR(channel_->Poll());
  if (!has_notices_) return absl::OkStatus();
  const std::lock_guard lock(news_mutex_);
  for (const Notice& notice : notices_) {
    if (notice.sender >= 0 && notice.sender < size() &&
        peers_[notice.sender].posted > notice.messages) {
      return Describe(notice);
    }
  }
  return absl::OkStatus();
}

absl::Status Group::Describe(const Notice& notice) {
  if (notice.cause == absl::StatusCode::kOk) {
    return absl::AbortedError(
        absl::StrCat("rank ", notice.sender, " left without making this call"));
  }
  // A rank that is missing here too is the same error on both.
  std::vector<int> awaited = AwaitedRanks();
  for (const Notice& other : notices_) std::erase(awaited, other.sender);
  const bool missing =
      notice.cause == absl::StatusCode::kDeadlineExceeded && !awaited.empty();
  return absl::Status(
      missing ? notice.cause : absl::StatusCode::kAborted,
      absl::StrCat("rank ", notice.sender, " failed: ", notice.reason));
}

absl::Status Group::PeerFailure() {
  const std::lock_guard lock(news_mutex_);
  for (const Notice& notice : notices_) {
    if (notice.cause != absl::StatusCode::kOk) return Describe(notice);
  }
  return absl::OkStatus();
}

void Group::Deliver(const Notice& notice) {
  const std::lock_guard lock(news_mutex_);
  notices_.push_back(notice);
  has_notices_ = true;
}

void Group::Stop(const absl::Status& reason, absl::StatusCode cause) {
  const std::lock_guard lock(news_mutex_);
  if (stopped_) return;
  stop_reason_ = absl::AbortedError(reason.message());
  cause_ = cause;
  stopped_ = true;
}

absl::Status Group::StopReason() {
  const std::lock_guard lock(news_mutex_);
  return stop_reason_;
}

void Group::Abort(const absl::Status& reason) {
  Stop(reason, absl::StatusCode::kAborted);
  // A thread that may not call MPI leaves the rest to a blocked call, the next
  // call or Leave.
  if (channel_->is_thread_safe() || std::this_thread::get_id() == creator_) {
    const std::lock_guard lock(call_mutex_);
    Close();
  }
}

void Group::Leave(const absl::Status& why) {
  Stop(why, absl::StatusCode::kOk);
  const std::lock_guard lock(call_mutex_);
  Close();
}

void Group::Close() {
  if (closed_) return;
  closed_ = true;
  Channel::Remains remains;
  remains.notices = WriteNotices();
  // A failed call leaves its count of messages in doubt, but only too high.
  remains.unreceived = unreceived_;

  std::vector<int> silent = AwaitedRanks();
  CancelReceives();
  for (const Posted& message : posted_) {
    if (message.request != MPI_REQUEST_NULL) {
      remains.requests.push_back(message.request);
    }
  }
  {
    const std::lock_guard lock(news_mutex_);
    for (const Notice& notice : notices_) std::erase(silent, notice.sender);
  }
  for (int peer : silent) remains.silent_ranks.push_back(members_[peer].rank);
  channel_->Remove(address_.id, std::move(remains));
}

std::vector<Notice> Group::WriteNotices() {
  Notice notice = {};
  notice.sender = rank_;
  {
    const std::lock_guard lock(news_mutex_);
    notice.cause = cause_;
    stop_reason_.message().copy(notice.reason, sizeof(notice.reason) - 1);
  }
  std::vector<Notice> notices;
  for (int peer = 0; peer < size(); ++peer) {
    const auto distance = static_cast<unsigned>(rank_ - peer + size()) % size();
    if (distance == 0) continue;
    if (size() <= kMaxRanksAllTold || peers_[peer].posted > 0 ||
        std::has_single_bit(distance)) {
      notice.to = members_[peer];
      notice.messages = peers_[peer].completed;
      notices.push_back(notice);
    }
  }
  return notices;
}

void Group::CancelReceives() {
  for (Posted& message : posted_) {
    if (message.is_receive && message.request != MPI_REQUEST_NULL) {
      MPI_Cancel(&message.request);
    }
  }
  const Deadline deadline = Deadline::After(kDrainTime);
  const Backoff backoff(channel_->crowded(), posted_bytes_);
  for (Posted& message : posted_) {
    while (message.is_receive && !Test(message) && !deadline.Passed()) {
      backoff.Pause();
    }
  }
}

}  // namespace treecomm::internal::mpi
