// A private duplicate of a caller's MPI_Comm. It carries the messages of one
// communicator and of all that are split from it, which differ in their tags.
// MPI can split a communicator only by blocking, past any deadline.
//
// It outlives its groups, and finishes what they leave behind: close messages
// to other ranks, and requests that could not be cancelled. Any thread may call
// it.

#ifndef TREECOMM_BACKENDS_MPI_PRIVATE_COMM_H_
#define TREECOMM_BACKENDS_MPI_PRIVATE_COMM_H_

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::mpi {

// Each id has this many of MPI's tags: those of p2p::Tag, and one to confirm
// that sends have ended.
inline constexpr int kTagsPerGroup = p2p::kNumTags + 1;

// Says that its sender has closed its end of a group. Small enough for any MPI
// to deliver without the sender's help.
struct CloseMessage {
  p2p::Address to;
  // The messages between the two ranks in the calls that the sender completed.
  // There will be no others.
  int64_t messages;
  int32_t sender;          // Its rank in the group.
  absl::StatusCode cause;  // OK if it just left.
  char reason[232];
};

class PrivateComm {
 public:
  // One rank's end of a group, as this class calls it, from any thread.
  class Member : public p2p::Channel {
   public:
    virtual void OnPeerClosed(const CloseMessage& message) = 0;
  };

  // What a group hands over when it closes.
  struct ClosedGroup {
    std::vector<CloseMessage> close_messages;
    // Those that could not be cancelled.
    std::vector<MPI_Request> requests;
    // The ranks of the MPI_Comm that it waited for in vain.
    std::vector<int> unresponsive_ranks;
    // Over all ranks this adds up to zero only if no message is left over.
    int64_t unreceived = 0;
  };

  // The id of every rank's first group.
  static constexpr int kFirstId = 1;

  // Collective over `comm`. After an error this object must never be destroyed,
  // because MPI may still write to it.
  absl::Status Duplicate(MPI_Comm comm, const Deadline& deadline);

  MPI_Comm handle() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether any thread may call MPI at any time.
  bool is_thread_safe() const { return thread_safe_; }
  // Whether the ranks on this machine outnumber their cores.
  bool oversubscribed() const {
    return oversubscribed_.load(std::memory_order_relaxed);
  }
  void set_oversubscribed(bool value) { oversubscribed_ = value; }

  // Returns the new group's id on this rank.
  absl::StatusOr<int> Add(std::weak_ptr<Member> member);
  void Remove(int id, ClosedGroup closed);
  // Holds `memory` until the requests that group `id` left have ended.
  void Keep(int id, std::shared_ptr<const void> memory);

  // Hands the close messages that have arrived to their groups.
  absl::Status Poll();

  // Whether a rank that a failed call waited for has sent nothing since.
  bool HasUnresponsiveRanks();
  // Records that every rank has been heard from.
  void ForgetUnresponsiveRanks();

  void LeaveAll(const absl::Status& reason);

  // Takes a step towards freeing the duplicate, without waiting. True once all
  // ranks have closed their groups and read their close messages. One thread at
  // a time.
  bool TryToClose();

 private:
  // Requests that nobody waits for, and the memory that they may touch.
  struct Detached {
    int id;
    std::vector<MPI_Request> requests;
    std::vector<std::shared_ptr<const void>> memory;
  };

  // Takes out those that have ended, to be destroyed outside the lock.
  std::vector<Detached> TakeEnded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int max_id_ = 0;
  bool thread_safe_ = false;
  std::atomic<bool> oversubscribed_ = false;

  absl::Mutex mutex_;
  int next_id_ ABSL_GUARDED_BY(mutex_) = kFirstId;
  std::map<int, std::weak_ptr<Member>> members_ ABSL_GUARDED_BY(mutex_);
  std::vector<Detached> detached_ ABSL_GUARDED_BY(mutex_);
  // Each is a group's id and a rank.
  std::set<std::pair<int, int>> unresponsive_ ABSL_GUARDED_BY(mutex_);
  // There is no duplicate, or MPI failed on it.
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  // Sent less received: of close messages, and of the closed groups' others.
  int64_t unread_closes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t unreceived_ ABSL_GUARDED_BY(mutex_) = 0;
  // The sums of those two over all ranks, while closing.
  int64_t totals_[2] ABSL_GUARDED_BY(mutex_) = {};
  MPI_Request totals_request_ ABSL_GUARDED_BY(mutex_) = MPI_REQUEST_NULL;
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_PRIVATE_COMM_H_
