#include "treecomm/backends/mpi/channel.h"

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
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
constexpr int kNoticeTag = 0;
// In place of an id, for the orphans that carry notices.
constexpr int kNoGroup = 0;

absl::Status DuplicateBy(const Deadline& deadline, MPI_Comm comm,
                         MPI_Comm* duplicate) {
  MPI_Request request = MPI_REQUEST_NULL;
  TC_RETURN_IF_ERROR(
      MpiStatus(MPI_Comm_idup(comm, duplicate, &request), "MPI_Comm_idup"));
  for (const Backoff backoff(/*crowded=*/true);; backoff.Pause()) {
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

absl::Status Channel::Duplicate(MPI_Comm comm, const Deadline& deadline) {
  // The duplicate inherits this handler, and the caller gets its own back.
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(comm, &handler);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  absl::Status status = DuplicateBy(deadline, comm, &comm_);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  if (!status.ok()) {
    broken_ = true;
    return status;
  }

  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &size_);
  max_id_ = LargestTag() / kNumLanes - 1;
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  thread_safe_ = level == MPI_THREAD_MULTIPLE;
  return absl::OkStatus();
}

absl::StatusOr<int> Channel::Add(std::weak_ptr<Member> member) {
  const std::lock_guard lock(mutex_);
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

void Channel::Remove(int id, Remains remains) {
  std::vector<Orphans> ended;
  const std::lock_guard lock(mutex_);
  ended = TakeEndedOrphans();
  members_.erase(id);
  unreceived_ += remains.unreceived;
  for (int rank : remains.silent_ranks) silent_.emplace(id, rank);
  if (!remains.requests.empty()) {
    orphans_.push_back({id, std::move(remains.requests), {}});
  }

  auto notices =
      std::make_shared<const std::vector<Notice>>(std::move(remains.notices));
  Orphans& sends = orphans_.emplace_back(Orphans{kNoGroup, {}, {notices}});
  for (const Notice& notice : *notices) {
    MPI_Request request = MPI_REQUEST_NULL;
    // A rank that cannot be told is left to its own deadline.
    if (MPI_Isend(&notice, sizeof(notice), MPI_BYTE, notice.to.rank, kNoticeTag,
                  comm_, &request) == MPI_SUCCESS) {
      sends.requests.push_back(request);
      ++unread_notices_;
    }
  }
  // Some MPIs put a message on its way only at their next call.
  int done = 0;
  MPI_Testall(static_cast<int>(sends.requests.size()), sends.requests.data(),
              &done, MPI_STATUSES_IGNORE);
}

void Channel::Keep(int id, std::shared_ptr<const void> memory) {
  const std::lock_guard lock(mutex_);
  for (Orphans& orphans : orphans_) {
    if (orphans.id == id) orphans.memory.push_back(memory);
  }
}

std::vector<Channel::Orphans> Channel::TakeEndedOrphans() {
  for (Orphans& orphans : orphans_) {
    for (MPI_Request& request : orphans.requests) {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    std::erase(orphans.requests, MPI_REQUEST_NULL);
  }
  const auto first_ended = std::partition(
      orphans_.begin(), orphans_.end(),
      [](const Orphans& orphans) { return !orphans.requests.empty(); });
  std::vector<Orphans> ended(std::make_move_iterator(first_ended),
                             std::make_move_iterator(orphans_.end()));
  orphans_.erase(first_ended, orphans_.end());
  return ended;
}

absl::Status Channel::Poll() {
  while (true) {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    TC_RETURN_IF_ERROR(MpiStatus(MPI_Improbe(MPI_ANY_SOURCE, kNoticeTag, comm_,
                                             &found, &message, &status),
                                 "MPI_Improbe"));
    if (!found) return absl::OkStatus();
    Notice notice = {};
    TC_RETURN_IF_ERROR(MpiStatus(MPI_Mrecv(&notice, sizeof(notice), MPI_BYTE,
                                           &message, MPI_STATUS_IGNORE),
                                 "MPI_Mrecv"));
    notice.reason[sizeof(notice.reason) - 1] = '\0';

    std::shared_ptr<Member> member;
    {
      const std::lock_guard lock(mutex_);
      --unread_notices_;
      silent_.erase({notice.to.id, status.MPI_SOURCE});
      const auto entry = members_.find(notice.to.id);
      if (entry != members_.end()) member = entry->second.lock();
    }
    if (member != nullptr) member->Deliver(notice);
  }
}

bool Channel::HasSilentRanks() {
  const std::lock_guard lock(mutex_);
  return broken_ || !silent_.empty();
}

void Channel::ForgetSilentRanks() {
  const std::lock_guard lock(mutex_);
  silent_.clear();
}

void Channel::LeaveAll(const absl::Status& why) {
  std::unique_lock lock(mutex_);
  const std::map<int, std::weak_ptr<Member>> members = members_;
  lock.unlock();
  for (const auto& [id, weak] : members) {
    if (const std::shared_ptr<Member> member = weak.lock()) member->Leave(why);
  }
}

bool Channel::TryToClose() {
  std::unique_lock lock(mutex_);
  if (broken_ || next_id_ == kFirstId || !members_.empty()) return false;
  lock.unlock();
  const bool polled = Poll().ok();
  std::vector<Orphans> ended;
  lock.lock();
  ended = TakeEndedOrphans();

  int code = MPI_SUCCESS;
  if (census_request_ == MPI_REQUEST_NULL) {
    census_[0] = unread_notices_;
    census_[1] = unreceived_;
    code = MPI_Iallreduce(MPI_IN_PLACE, census_, 2, MPI_INT64_T, MPI_SUM, comm_,
                          &census_request_);
  }
  int done = 0;
  if (code == MPI_SUCCESS) {
    code = MPI_Test(&census_request_, &done, MPI_STATUS_IGNORE);
  }
  broken_ = !polled || code != MPI_SUCCESS;
  const bool closed = !broken_ && done && census_[0] == 0;
  if (closed) {
    // MPI would give a freed communicator's leftovers to the next one made.
    if (census_[1] == 0) MPI_Comm_free(&comm_);
    // What an unfinished request may touch is never released.
    if (!orphans_.empty()) {
      static auto* const kept = new std::vector<Orphans>();
      std::move(orphans_.begin(), orphans_.end(), std::back_inserter(*kept));
    }
  }
  lock.unlock();
  return closed;
}

}  // namespace treecomm::internal::mpi
