#include "treecomm/backends/mpi/private_comm.h"

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/backoff.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// Ids start at one, so no group has this tag.
constexpr int kCloseTag = 0;
// In place of an id, for the requests that carry close messages.
constexpr int kNoGroup = 0;

absl::Status DuplicateBy(const Deadline& deadline, MPI_Comm comm,
                         MPI_Comm* duplicate) {
  MPI_Request request = MPI_REQUEST_NULL;
  TC_RETURN_IF_ERROR(
      MpiStatus(MPI_Comm_idup(comm, duplicate, &request), "MPI_Comm_idup"));
  for (const Backoff backoff(/*oversubscribed=*/true);; backoff.Pause()) {
    int done = 0;
    TC_RETURN_IF_ERROR(MpiStatus(MPI_Test(&request, &done, MPI_STATUS_IGNORE),
                                 "MPI_Comm_idup"));
    if (done) return absl::OkStatus();
    if (deadline.Passed()) {
      return absl::DeadlineExceededError(
          absl::StrCat("not every rank of the MPI communicator arrived within ",
                       absl::FormatDuration(deadline.timeout())));
    }
  }
}

int LargestTag() {
  int* value = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&value),
                    &found);
  return found ? *value : 32767;  // The least that the standard allows.
}

}  // namespace

absl::Status PrivateComm::Duplicate(MPI_Comm comm, const Deadline& deadline) {
  // The duplicate inherits this handler, and the caller gets its own back.
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(comm, &handler);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  absl::Status status = DuplicateBy(deadline, comm, &comm_);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  if (!status.ok()) {
    const MutexLock lock(mutex_);
    broken_ = true;
    return status;
  }

  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &size_);
  max_id_ = LargestTag() / kTagsPerGroup - 1;
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  thread_safe_ = level == MPI_THREAD_MULTIPLE;
  return absl::OkStatus();
}

absl::StatusOr<int> PrivateComm::Add(std::weak_ptr<Member> member) {
  const MutexLock lock(mutex_);
  if (next_id_ != kFirstId && members_.empty()) {
    return absl::AbortedError("the communicator is closed");
  }
  if (next_id_ > max_id_) {
    return absl::AbortedError(absl::StrCat(
        "this MPI has tags for only ", max_id_, " splits of one communicator"));
  }
  members_[next_id_] = std::move(member);
  return next_id_++;
}

void PrivateComm::Remove(int id, ClosedGroup closed) {
  std::vector<Detached> ended;
  const MutexLock lock(mutex_);
  ended = TakeEnded();
  members_.erase(id);
  unreceived_ += closed.unreceived;
  for (int rank : closed.unresponsive_ranks) unresponsive_.emplace(id, rank);
  if (!closed.requests.empty()) {
    detached_.push_back({id, std::move(closed.requests), {}});
  }

  auto messages = std::make_shared<const std::vector<CloseMessage>>(
      std::move(closed.close_messages));
  Detached& sends = detached_.emplace_back(Detached{kNoGroup, {}, {messages}});
  for (const CloseMessage& message : *messages) {
    MPI_Request request = MPI_REQUEST_NULL;
    // A rank that cannot be told is left to its own deadline.
    if (MPI_Isend(&message, sizeof(message), MPI_BYTE, message.to.rank,
                  kCloseTag, comm_, &request) == MPI_SUCCESS) {
      sends.requests.push_back(request);
      ++unread_closes_;
    }
  }
  // Some MPIs put a message on its way only at their next call.
  int done = 0;
  MPI_Testall(static_cast<int>(sends.requests.size()), sends.requests.data(),
              &done, MPI_STATUSES_IGNORE);
}

void PrivateComm::Keep(int id, std::shared_ptr<const void> memory) {
  const MutexLock lock(mutex_);
  for (Detached& detached : detached_) {
    if (detached.id == id) detached.memory.push_back(memory);
  }
}

std::vector<PrivateComm::Detached> PrivateComm::TakeEnded() {
  for (Detached& detached : detached_) {
    for (MPI_Request& request : detached.requests) {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    std::erase(detached.requests, MPI_REQUEST_NULL);
  }
  const auto first_ended = std::partition(
      detached_.begin(), detached_.end(),
      [](const Detached& detached) { return !detached.requests.empty(); });
  std::vector<Detached> ended(std::make_move_iterator(first_ended),
                              std::make_move_iterator(detached_.end()));
  detached_.erase(first_ended, detached_.end());
  return ended;
}

absl::Status PrivateComm::Poll() {
  while (true) {
    int found = 0;
    MPI_Message probed = MPI_MESSAGE_NULL;
    MPI_Status status;
    TC_RETURN_IF_ERROR(MpiStatus(
        MPI_Improbe(MPI_ANY_SOURCE, kCloseTag, comm_, &found, &probed, &status),
        "MPI_Improbe"));
    if (!found) return absl::OkStatus();
    CloseMessage message = {};
    TC_RETURN_IF_ERROR(MpiStatus(MPI_Mrecv(&message, sizeof(message), MPI_BYTE,
                                           &probed, MPI_STATUS_IGNORE),
                                 "MPI_Mrecv"));
    message.reason[sizeof(message.reason) - 1] = '\0';

    std::shared_ptr<Member> member;
    {
      const MutexLock lock(mutex_);
      --unread_closes_;
      unresponsive_.erase({message.to.id, status.MPI_SOURCE});
      const auto entry = members_.find(message.to.id);
      if (entry != members_.end()) member = entry->second.lock();
    }
    if (member != nullptr) member->OnPeerClosed(message);
  }
}

bool PrivateComm::HasUnresponsiveRanks() {
  const MutexLock lock(mutex_);
  return broken_ || !unresponsive_.empty();
}

void PrivateComm::ForgetUnresponsiveRanks() {
  const MutexLock lock(mutex_);
  unresponsive_.clear();
}

void PrivateComm::LeaveAll(const absl::Status& reason) {
  std::map<int, std::weak_ptr<Member>> members;
  {
    const MutexLock lock(mutex_);
    members = members_;
  }
  for (const auto& [id, weak] : members) {
    if (const std::shared_ptr<Member> member = weak.lock())
      member->Leave(reason);
  }
}

bool PrivateComm::TryToClose() {
  {
    const MutexLock lock(mutex_);
    if (broken_ || next_id_ == kFirstId || !members_.empty()) return false;
  }
  const bool polled = Poll().ok();
  std::vector<Detached> ended;
  const MutexLock lock(mutex_);
  ended = TakeEnded();

  int code = MPI_SUCCESS;
  if (totals_request_ == MPI_REQUEST_NULL) {
    totals_[0] = unread_closes_;
    totals_[1] = unreceived_;
    code = MPI_Iallreduce(MPI_IN_PLACE, totals_, 2, MPI_INT64_T, MPI_SUM, comm_,
                          &totals_request_);
  }
  int done = 0;
  if (code == MPI_SUCCESS) {
    code = MPI_Test(&totals_request_, &done, MPI_STATUS_IGNORE);
  }
  broken_ = !polled || code != MPI_SUCCESS;
  const bool closed = !broken_ && done && totals_[0] == 0;
  if (closed) {
    // MPI would give a freed communicator's leftovers to the next one made.
    if (totals_[1] == 0) MPI_Comm_free(&comm_);
    // What an unfinished request may touch is never released.
    if (!detached_.empty()) {
      static auto* const kept = new std::vector<Detached>();
      std::move(detached_.begin(), detached_.end(), std::back_inserter(*kept));
    }
  }
  return closed;
}

}  // namespace treecomm::internal::mpi
