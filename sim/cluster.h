// The state of one simulated run: its ranks, who waits, and how a failure
// spreads from one rank to those that wait for it.

#ifndef TREECOMM_SIM_CLUSTER_H_
#define TREECOMM_SIM_CLUSTER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/sim/group.h"
#include "treecomm/sim/scheduler.h"

namespace treecomm::internal {

struct Failure {
  uint64_t place = 0;     // Among those of all ranks.
  bool released = false;  // Whether it was another rank's doing.
  absl::Status error;
};

struct RankState {
  std::thread::id thread;
  std::vector<Endpoint*> endpoints;  // Those that are open.
  Endpoint* parked_in = nullptr;     // Where its own thread sleeps.
  std::atomic<int64_t> clock = 0;    // Virtual nanoseconds.
  std::vector<Failure> failures;     // Oldest first.
};

// Each waits for the next, and the last for the first.
using Cycle = std::vector<Endpoint*>;

// One mutex guards it all. Methods below Acquire need it held. Bytes are copied
// without it, and an exchange of slots that need not sleep never takes it.
class Cluster {
 public:
  Cluster(int ranks, const TransportTraits& traits, bool spins, bool hollow)
      : traits_(traits), spins_(spins), hollow_(hollow), ranks_(ranks) {}

  int size() const { return static_cast<int>(ranks_.size()); }
  const TransportTraits& traits() const { return traits_; }
  bool spins() const { return spins_; }
  bool hollow() const { return hollow_; }
  RankState& rank(int rank) { return ranks_[rank]; }
  const RankState& rank(int rank) const { return ranks_[rank]; }

  void set_scheduler(std::unique_ptr<Scheduler> scheduler) {
    scheduler_ = std::move(scheduler);
  }
  Scheduler& scheduler() { return *scheduler_; }

  Lock Acquire();

  // Returns once `endpoint` is signalled, which a passed deadline also does.
  // Wait spins first.
  void Wait(Endpoint& endpoint, Lock& lock);
  void Park(Endpoint& endpoint, Lock& lock);
  void Signal(Endpoint& endpoint);

  // Closes an endpoint whose own rank is at fault. Its calls return `error`.
  void Fail(Endpoint& endpoint, const absl::Status& error, Fate fate);
  // The same, telling others that "rank r `did`: `error`".
  void Fail(Endpoint& endpoint, const absl::Status& error,
            std::string_view did);
  // Closes an endpoint, or all of a rank's, that will make no more calls.
  void Leave(Endpoint& endpoint, const Fate& fate);
  void LeaveAll(int rank, const Fate& fate);
  // Fails a call that has just begun to wait, if it does so in vain.
  void FailIfHopeless(Endpoint& endpoint);
  void BreakDeadlock(const Cycle& cycle);

  void NoteFailure(int rank, const absl::Status& error, bool released);

 private:
  void Close(Endpoint& endpoint, const absl::Status& error, Fate fate);
  // Closes `endpoint` if it waits for a closed peer, and says whether it did.
  bool Inherit(Endpoint& endpoint);
  // Takes back what is unmet of the calls of these closed endpoints, and closes
  // in turn all that wait for them.
  void Spread(std::vector<Endpoint*> closed);
  void Withdraw(Endpoint& endpoint);

  const TransportTraits traits_;
  const bool spins_;
  const bool hollow_;
  std::vector<RankState> ranks_;
  std::unique_ptr<Scheduler> scheduler_;
  uint64_t failures_ = 0;
  alignas(kApart) std::mutex mutex_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_CLUSTER_H_
