// What the ranks of one communicator share. The cluster's mutex guards all that
// is neither atomic nor constant.

#ifndef TREECOMM_SIM_GROUP_H_
#define TREECOMM_SIM_GROUP_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/sim/batch.h"

namespace treecomm::internal {

// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kApart = 128;

// In virtual time.
inline constexpr int64_t kNever = INT64_MAX;

// The slots of a group. There are two for each rank, used in turn: whoever
// starts round k + 2 has seen all ranks start k + 1, so none still reads k.
class SlotTable {
 public:
  // A slot's bytes follow its head, so that a small slot is one cache miss.
  struct alignas(16) Head {
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    std::atomic<uint64_t> round = 0;
    size_t size = 0;
  };

  void Allocate(int ranks, size_t capacity);
  // Zero until allocated.
  size_t capacity() const { return capacity_; }

  Head& at(int rank, uint64_t round) const {
    return *reinterpret_cast<Head*>(
        &lines_[(2 * static_cast<size_t>(rank) + round % 2) * stride_]);
  }
  bool Has(int rank, uint64_t round) const {
    return at(rank, round).round.load() == round;
  }

 private:
  struct alignas(kApart) Line {
    std::byte bytes[kApart];
  };

  std::unique_ptr<Line[]> lines_;
  size_t stride_ = 0;
  size_t capacity_ = 0;
};

// Why an endpoint closed, as it is told to those who wait for it.
struct CloseReason {
  absl::StatusCode code = absl::StatusCode::kAborted;
  std::string cause;       // "rank 2 has returned"
  bool inherited = false;  // Whether the cause lies with another rank.
};

struct Group;
struct Endpoint;

// A thread that the scheduler knows: a rank's own, or one that runs the
// asynchronous calls of one of the rank's communicators.
struct SimThread {
  int rank = 0;
  // What it sleeps for, if anything: its own call, or another such thread.
  Endpoint* parked_in = nullptr;
  const SimThread* awaited = nullptr;

  // The scheduler's.
  bool ready = true;
  int64_t alarm = kNever;  // While it is parked.
  std::condition_variable wakeup;
};

// One rank's place in a group.
struct alignas(kApart) Endpoint {
  enum class Activity : uint8_t { kIdle, kSlots, kBatch };

  // Whether the present call cannot end until `peer` makes a call.
  bool Awaits(const Endpoint& peer) const;
  // Those peers, in the group's order.
  std::vector<const Endpoint*> Awaited() const;

  Group* group = nullptr;
  int rank = 0;
  int world_rank = 0;

  std::atomic<bool> closed = false;
  absl::Status error;  // What its own calls return once it is closed.
  CloseReason reason;

  // An exchange of slots shows here only if it has to sleep.
  Activity activity = Activity::kIdle;
  const CallInfo* call = nullptr;
  uint64_t round = 0;

  // A part of a batch is a lane, or all its collectives. A part that has met
  // its peers is always finished, even after an error, and the call waits for
  // that. This is why no peer touches a buffer after a call returns.
  Batch batch;
  int unmet = 0;
  int unfinished = 0;
  bool gathering = false;     // Its collectives are unmet.
  bool gathered = false;      // They are met, and it has yet to do its share.
  std::vector<int> pullable;  // Senders that are met, and yet to be copied.

  // In virtual time: the last peer's arrival, and the call's deadline.
  int64_t met_at = 0;
  int64_t deadline_at = kNever;

  std::atomic<uint32_t> signals = 0;  // Counts reasons to look again.
  SimThread* worker = nullptr;        // While it has asynchronous calls to run.
  bool parked = false;
  SimThread* sleeper = nullptr;  // Null if a thread of the user's is parked.
  uint64_t parked_since = 0;     // In the scheduler's own unit.
  std::condition_variable wakeup;
};

struct Group {
  Group(absl::Span<const int> world_ranks, bool is_world);

  int size() const { return static_cast<int>(members.size()); }

  // Whether every rank has written its slot of `round`.
  bool SlotsAreIn(uint64_t round);
  // Takes back a rank's slot, so that late ranks learn of its failure.
  void WithdrawSlot(int rank, uint64_t round);

  const bool is_world;
  const std::vector<int> world_ranks;
  std::vector<Endpoint> members;
  std::vector<const Batch*> batches;  // Of the members.
  SlotTable slots;
  std::atomic<int> slot_sleepers = 0;

  // For either parity of round, how far SlotsAreIn has got.
  struct Cursor {
    uint64_t round = 0;
    int rank = 0;
  };
  alignas(kApart) Cursor cursors[2];
  int64_t slots_met_at[2] = {};  // Virtual time of the last arrival.

  int claimed = 0;  // Members that have a transport.
  int closed = 0;

  // The collectives at hand.
  int gathering = 0;
  int working = 0;
  const Endpoint* first_gathering = nullptr;

  // New groups that not all members have claimed, by the split's number and the
  // first member.
  std::map<std::pair<uint64_t, int>, std::shared_ptr<Group>> children;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_GROUP_H_
