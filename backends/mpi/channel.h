// A private duplicate of a caller's MPI_Comm. It carries the messages of one
// communicator and of all that are split from it, which differ in their tags.
// MPI can split a communicator only by blocking, past any deadline.
//
// The channel outlives its groups, and looks after what they leave behind:
// notices to other ranks, and requests that could not be cancelled. Any thread
// may call it.

#ifndef TREECOMM_BACKENDS_MPI_CHANNEL_H_
#define TREECOMM_BACKENDS_MPI_CHANNEL_H_

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/router.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal::mpi {

// One rank's end of a group.
struct Address {
  int Tag(Lane lane) const { return id * kNumLanes + static_cast<int>(lane); }

  int32_t rank;  // In the channel.
  int32_t id;    // Chosen by that rank, and never used again.
};

// Says that its sender has closed its end of a group. Small enough for any MPI
// to deliver without the sender's help.
struct Notice {
  Address to;
  // The messages between the two ranks in the calls that the sender completed.
  // There will be no others.
  int64_t messages;
  int32_t sender;          // Its rank in the group.
  absl::StatusCode cause;  // OK if it just left.
  char reason[232];
};

class Channel {
 public:
  // What the channel asks of a group, from any thread.
  class Member {
   public:
    virtual ~Member() = default;
    virtual void Deliver(const Notice& notice) = 0;
    // Ends the group in good order, unless it has ended. `why` is what later
    // calls return.
    virtual void Leave(const absl::Status& why) = 0;
  };

  // What a group hands over when it ends.
  struct Remains {
    std::vector<Notice> notices;
    // Those that could not be cancelled.
    std::vector<MPI_Request> requests;
    // The ranks in the channel that it waited for in vain.
    std::vector<int> silent_ranks;
    // Over all ranks this adds up to zero only if no message is left over.
    int64_t unreceived = 0;
  };

  // The id of every rank's first group.
  static constexpr int kFirstId = 1;

  // Collective over `comm`. After an error the channel must never be destroyed,
  // because MPI may still write to it.
  absl::Status Duplicate(MPI_Comm comm, const Deadline& deadline);

  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether any thread may call MPI at any time.
  bool is_thread_safe() const { return thread_safe_; }
  // Whether the ranks on this machine outnumber their cores.
  bool crowded() const { return crowded_.load(std::memory_order_relaxed); }
  void set_crowded(bool crowded) { crowded_ = crowded; }

  // Returns the new group's id on this rank.
  absl::StatusOr<int> Add(std::weak_ptr<Member> member);
  void Remove(int id, Remains remains);
  // Holds `memory` until the requests that group `id` left have ended.
  void Keep(int id, std::shared_ptr<const void> memory);

  // Delivers the notices that have arrived.
  absl::Status Poll();

  // Whether a rank that a failed call waited for has given no sign since.
  bool HasSilentRanks();
  // Records that every rank has been heard from.
  void ForgetSilentRanks();

  void LeaveAll(const absl::Status& why);

  // Takes a step towards freeing the duplicate, without waiting. True once all
  // ranks have ended their groups and read their notices. One thread at a time.
  bool TryToClose();

 private:
  // Requests that nobody waits for, and what they may touch.
  struct Orphans {
    int id;
    std::vector<MPI_Request> requests;
    std::vector<std::shared_ptr<const void>> memory;
  };

  // Takes out the orphans that have ended, to be destroyed outside the lock.
  std::vector<Orphans> TakeEndedOrphans();

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int max_id_ = 0;
  bool thread_safe_ = false;
  std::atomic<bool> crowded_ = false;

  std::mutex mutex_;
  int next_id_ = kFirstId;
  std::map<int, std::weak_ptr<Member>> members_;
  std::vector<Orphans> orphans_;
  std::set<std::pair<int, int>> silent_;  // A group's id and a rank.
  int64_t unread_notices_ = 0;            // Sent less received.
  int64_t unreceived_ = 0;
  bool broken_ = false;  // There is no duplicate, or MPI failed on it.

  // The sums of the last two counts over all ranks, while closing.
  MPI_Request census_request_ = MPI_REQUEST_NULL;
  int64_t census_[2] = {};
};

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_CHANNEL_H_
