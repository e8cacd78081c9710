// The state of one simulated run: its ranks, who waits, and how a failure
// spreads from one rank to those that wait for it.

#ifndef TREECOMM_SIM_CLUSTER_H_
#define TREECOMM_SIM_CLUSTER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/sim/group.h"
#include "treecomm/sim/rank_state.h"
#include "treecomm/sim/scheduler.h"

namespace treecomm::internal {

// One mutex guards it all. Methods below Acquire need it held. Bytes are copied
// without it, and an exchange of slots that need not sleep never takes it.
class Cluster {
 public:
  Cluster(int ranks, int ranks_per_node, const TransportTraits& traits,
          bool spins, bool hollow)
      : ranks_per_node_(ranks_per_node),
        traits_(traits),
        spins_(spins),
        hollow_(hollow),
        ranks_(ranks) {}

  int size() const { return static_cast<int>(ranks_.size()); }
  int ranks_per_node() const { return ranks_per_node_; }
  const TransportTraits& traits() const { return traits_; }
  bool spins() const { return spins_; }
  bool hollow() const { return hollow_; }
  RankState& rank(int rank) { return ranks_[rank]; }
  const RankState& rank(int rank) const { return ranks_[rank]; }
  const std::vector<RankState>& ranks() const { return ranks_; }

  void set_scheduler(std::unique_ptr<Scheduler> scheduler) {
    scheduler_ = std::move(scheduler);
  }
  Scheduler& scheduler() { return *scheduler_; }

  // The caller, if it is one of that rank's threads, and otherwise null.
  SimThread* ThisThread(int rank) const;

  Lock Acquire();

  // Makes the caller that thread, and waits for its turn.
  void BeginThread(SimThread& thread, Lock& lock);
  // Sleeps until `worker`, which is of the same rank, calls ReportProgress.
  void AwaitProgress(SimThread& thread, const SimThread& worker, Lock& lock);
  void ReportProgress(const SimThread& worker);

  // Returns once `endpoint` is signalled, which a passed deadline also does.
  // Wait spins first.
  void Wait(Endpoint& endpoint, Lock& lock);
  void Park(Endpoint& endpoint, Lock& lock);
  void Signal(Endpoint& endpoint);

  // Closes an endpoint whose own rank is at fault. Its calls return `error`.
  void Fail(Endpoint& endpoint, const absl::Status& error, CloseReason reason);
  // The same, telling others that "rank r `did`: `error`".
  void Fail(Endpoint& endpoint, const absl::Status& error,
            std::string_view did);
  // Closes an endpoint, or all of a rank's, that will make no more calls.
  void Leave(Endpoint& endpoint, const CloseReason& reason);
  void LeaveAll(int rank, const CloseReason& reason);
  // Fails a call that has just begun to wait, if a peer that it needs is
  // closed.
  void FailIfPeerClosed(Endpoint& endpoint);
  void BreakDeadlock(const Cycle& cycle);

  void NoteFailure(int rank, const absl::Status& error, bool released);

 private:
  void Close(Endpoint& endpoint, const absl::Status& error, CloseReason reason);
  // Closes `endpoint` if it waits for a closed peer, and says whether it did.
  bool Inherit(Endpoint& endpoint);
  // Takes back what is unmet of the calls of these closed endpoints, and closes
  // in turn all that wait for them.
  void CloseWaiters(std::vector<Endpoint*> closed);
  void Withdraw(Endpoint& endpoint);

  const int ranks_per_node_;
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
