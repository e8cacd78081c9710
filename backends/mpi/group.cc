#include "treecomm/backends/mpi/group.h"

#include <mpi.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/backends/mpi/backoff.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// How often a request is tested before the clock is read at all.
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
// just under 4 KiB in shared memory, and MPICH from just under 8 KiB. The MPIs
// that derive from MPICH have limits of their own.
constexpr int kRendezvousBytes = 4000;
constexpr int kMpichRendezvousBytes = 8000;

constexpr auto kConfirmTag = static_cast<p2p::Tag>(p2p::kNumTags);

// Asks the library, since a program built with MPICH may run on a derivative.
int RendezvousBytes() {
  static const int bytes = [] {
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = {};
    int length = 0;
    MPI_Get_library_version(version, &length);
    return absl::StartsWith(version, "MPICH Version:") ? kMpichRendezvousBytes
                                                       : kRendezvousBytes;
  }();
  return bytes;
}

int MpiTag(p2p::Address receiver, p2p::Tag tag) {
  return receiver.id * kTagsPerGroup + static_cast<int>(tag);
}

}  // namespace

absl::StatusOr<std::shared_ptr<p2p::Channel>> Group::Create(
    const std::shared_ptr<PrivateComm>& comm, const p2p::Tuning& tuning) {
  auto group = std::make_shared<Group>(comm, tuning);
  TC_ASSIGN_OR_RETURN(const int id, comm->Add(group));
  group->address_ = {comm->rank(), id};
  return group;
}

Group::Group(std::shared_ptr<PrivateComm> comm, const p2p::Tuning& tuning)
    : comm_(std::move(comm)), tuning_(tuning) {}

absl::StatusOr<std::shared_ptr<p2p::Channel>> Group::CreateChild() {
  return Create(comm_, tuning_);
}

absl::Status Group::Connect(absl::Span<const p2p::Address> all,
                            absl::Span<const int> members, const Deadline&) {
  // Each of them has just sent its address.
  if (std::ssize(all) == comm_->size()) comm_->ForgetUnresponsiveRanks();
  const MutexLock lock(call_mutex_);
  members_.reserve(members.size());
  for (const int member : members) {
    if (all[member].rank == address_.rank) rank_ = size();
    members_.push_back(all[member]);
  }
  peers_.resize(members_.size());
  peers_in_call_.reserve(members_.size());
  peers_to_confirm_.reserve(members_.size());
  return stopped_ ? StopReason() : absl::OkStatus();
}

absl::Status Group::Call(absl::FunctionRef<absl::Status()> body) {
  const MutexLock lock(call_mutex_);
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

void Group::Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) {
  Posted& message = NewMessage(peer, bytes, /*is_receive=*/false, nullptr);
  const p2p::Address to = members_[peer];
  const int code =
      MPI_Isend(src.data, bytes, MPI_BYTE, to.rank, MpiTag(to, tag),
                comm_->handle(), &message.request);
  ++unreceived_;
  if (code != MPI_SUCCESS) [[unlikely]] {
    message.request = MPI_REQUEST_NULL;
    error_.Update(MpiStatus(code, absl::StrCat("a send to rank ", peer)));
  }
}

void Group::Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
                    int* received) {
  Posted& message = NewMessage(peer, bytes, /*is_receive=*/true, received);
  const int code =
      MPI_Irecv(dst.data, bytes, MPI_BYTE, members_[peer].rank,
                MpiTag(address_, tag), comm_->handle(), &message.request);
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
  return WaitWithBackoff(index, deadline);
}

absl::Status Group::WaitForAll(const Deadline& deadline) {
  // A receive can end while MPI still holds its acknowledgement for lack of
  // buffers. If this rank then stopped calling MPI, the send would never end.
  // So a receiver stays until the sender confirms that its sends have ended.
  // That must not wait for the sender's receives: in a chain of SendRecv those
  // may come only after this rank has returned.
  const size_t count = posted_.size();
  for (const bool receives : {false, true}) {
    peers_to_confirm_.clear();
    for (size_t i = count; i-- > 0;) {
      if (posted_[i].is_receive != receives) continue;
      TC_RETURN_IF_ERROR(WaitFor(i, deadline));
      const Posted& message = posted_[i];
      if (message.bytes >= RendezvousBytes() &&
          !std::exchange(peers_[message.peer].to_confirm, true)) {
        peers_to_confirm_.push_back(message.peer);
      }
    }
    for (const int peer : peers_to_confirm_) {
      peers_[peer].to_confirm = false;
      if (receives) {
        Receive(peer, kConfirmTag, nullptr, 0, /*received=*/nullptr);
      } else {
        Send(peer, kConfirmTag, nullptr, 0);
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

absl::Status Group::WaitWithBackoff(size_t index, const Deadline& deadline) {
  Deadline grace;
  for (const Backoff backoff(comm_->oversubscribed(), posted_bytes_);;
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
    if (has_closed_peers_ && grace.is_never() && !PeerFailure().ok()) {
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
  TC_RETURN_IF_ERROR(comm_->Poll());
  if (!has_closed_peers_) return absl::OkStatus();
  const MutexLock lock(state_mutex_);
  for (const CloseMessage& message : closed_peers_) {
    if (message.sender >= 0 && message.sender < size() &&
        peers_[message.sender].posted > message.messages) {
      return Describe(message);
    }
  }
  return absl::OkStatus();
}

absl::Status Group::Describe(const CloseMessage& message) {
  if (message.cause == absl::StatusCode::kOk) {
    return absl::AbortedError(absl::StrCat("rank ", message.sender,
                                           " left without making this call"));
  }
  // A rank that is missing here too is the same error on both.
  std::vector<int> awaited = AwaitedRanks();
  for (const CloseMessage& other : closed_peers_)
    std::erase(awaited, other.sender);
  const bool missing =
      message.cause == absl::StatusCode::kDeadlineExceeded && !awaited.empty();
  return absl::Status(
      missing ? message.cause : absl::StatusCode::kAborted,
      absl::StrCat("rank ", message.sender, " failed: ", message.reason));
}

absl::Status Group::PeerFailure() {
  const MutexLock lock(state_mutex_);
  for (const CloseMessage& message : closed_peers_) {
    if (message.cause != absl::StatusCode::kOk) return Describe(message);
  }
  return absl::OkStatus();
}

void Group::OnPeerClosed(const CloseMessage& message) {
  const MutexLock lock(state_mutex_);
  closed_peers_.push_back(message);
  has_closed_peers_ = true;
}

void Group::Stop(const absl::Status& reason, absl::StatusCode cause) {
  const MutexLock lock(state_mutex_);
  if (stopped_) return;
  stop_reason_ = absl::AbortedError(reason.message());
  cause_ = cause;
  stopped_ = true;
}

absl::Status Group::StopReason() {
  const MutexLock lock(state_mutex_);
  return stop_reason_;
}

void Group::Abort(const absl::Status& reason) {
  Stop(reason, absl::StatusCode::kAborted);
  // A thread that may not call MPI leaves the rest to a blocked call, the next
  // call or Leave.
  if (comm_->is_thread_safe() || std::this_thread::get_id() == creator_) {
    const MutexLock lock(call_mutex_);
    Close();
  }
}

void Group::Abandon(std::shared_ptr<const void> memory) {
  comm_->Keep(address_.id, std::move(memory));
}

void Group::Leave(const absl::Status& reason) {
  Stop(reason, absl::StatusCode::kOk);
  const MutexLock lock(call_mutex_);
  Close();
}

void Group::Close() {
  if (closed_) return;
  closed_ = true;
  PrivateComm::ClosedGroup closed;
  closed.close_messages = WriteCloseMessages();
  // A failed call leaves its count of messages in doubt, but only too high.
  closed.unreceived = unreceived_;

  std::vector<int> unresponsive = AwaitedRanks();
  CancelReceives();
  for (const Posted& message : posted_) {
    if (message.request != MPI_REQUEST_NULL) {
      closed.requests.push_back(message.request);
    }
  }
  {
    const MutexLock lock(state_mutex_);
    for (const CloseMessage& message : closed_peers_)
      std::erase(unresponsive, message.sender);
  }
  for (int peer : unresponsive)
    closed.unresponsive_ranks.push_back(members_[peer].rank);
  comm_->Remove(address_.id, std::move(closed));
}

std::vector<CloseMessage> Group::WriteCloseMessages() {
  CloseMessage message = {};
  message.sender = rank_;
  {
    const MutexLock lock(state_mutex_);
    message.cause = cause_;
    stop_reason_.message().copy(message.reason, sizeof(message.reason) - 1);
  }
  std::vector<CloseMessage> messages;
  for (int peer = 0; peer < size(); ++peer) {
    const auto distance = static_cast<unsigned>(rank_ - peer + size()) % size();
    if (distance == 0) continue;
    if (size() <= kMaxRanksAllTold || peers_[peer].posted > 0 ||
        std::has_single_bit(distance)) {
      message.to = members_[peer];
      message.messages = peers_[peer].completed;
      messages.push_back(message);
    }
  }
  return messages;
}

void Group::CancelReceives() {
  for (Posted& message : posted_) {
    if (message.is_receive && message.request != MPI_REQUEST_NULL) {
      MPI_Cancel(&message.request);
    }
  }
  const Deadline deadline = Deadline::After(kDrainTime);
  const Backoff backoff(comm_->oversubscribed(), posted_bytes_);
  for (Posted& message : posted_) {
    while (message.is_receive && !Test(message) && !deadline.Passed()) {
      backoff.Pause();
    }
  }
}

}  // namespace treecomm::internal::mpi
