// Decides when the ranks' threads run, and notices when none can.

#ifndef TREECOMM_SIM_SCHEDULER_H_
#define TREECOMM_SIM_SCHEDULER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/time/time.h"
#include "treecomm/sim/group.h"

namespace treecomm::internal {

class Cluster;
using Lock = std::unique_lock<std::mutex>;

// Every method is called with the cluster's mutex held.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // On the thread that started the ranks' threads, before any of them begins.
  // Returns when all have ended.
  virtual void Supervise(Lock& lock) = 0;

  // On a rank's thread, around its function.
  virtual void Begin(int rank, Lock& lock) = 0;
  virtual void End(int rank) = 0;

  // On a rank's thread, where others may take a turn.
  virtual void Yield(int rank, Lock& lock) = 0;

  // Sleeps until Wake. If `timed`, gives up at the deadline of the endpoint's
  // call, and returns false.
  virtual bool Park(Endpoint& endpoint, bool timed, Lock& lock) = 0;
  virtual void Wake(Endpoint& endpoint) = 0;
};

// Lets all ranks run at once, in real time. SimOptions describes the grace.
std::unique_ptr<Scheduler> MakeFreeScheduler(
    Cluster& cluster, std::optional<absl::Duration> thread_grace);

// Runs one rank at a time, in virtual time, and lets the seed choose which.
std::unique_ptr<Scheduler> MakeSeededScheduler(Cluster& cluster, uint64_t seed);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_SCHEDULER_H_
