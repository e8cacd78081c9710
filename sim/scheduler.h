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
// The cluster's mutex is a standard one, because callees release and retake it,
// and it is spun on with try_lock. Abseil's scoped lock allows neither.
using Lock = std::unique_lock<std::mutex>;

// Every method is called with the cluster's mutex held.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // On the thread that started the ranks' threads, before any of them begins.
  // Returns when all have ended.
  virtual void Supervise(Lock& lock) = 0;

  // Announces a thread that is about to start.
  virtual void Add(SimThread& thread) = 0;
  // On that thread, around its function.
  virtual void Begin(SimThread& thread, Lock& lock) = 0;
  virtual void End(SimThread& thread) = 0;

  // On that thread, where others may take a turn. Poll is for a thread that
  // found work unfinished, and may well ask again at once.
  virtual void Yield(SimThread& thread, Lock& lock) = 0;
  virtual void Poll(SimThread& thread, Lock& lock) = 0;

  // Sleeps until Wake, which comes after `thread.awaited` is cleared.
  virtual void Sleep(SimThread& thread, Lock& lock) = 0;
  virtual void Wake(SimThread& thread) = 0;

  // Sleeps until Wake. If `timed`, gives up at the deadline of the endpoint's
  // call, and returns false.
  virtual bool Park(Endpoint& endpoint, bool timed, Lock& lock) = 0;
  virtual void Wake(Endpoint& endpoint) = 0;
};

// Lets all ranks run at once, in real time. SimOptions describes the grace.
std::unique_ptr<Scheduler> MakeFreeScheduler(
    Cluster& cluster, std::optional<absl::Duration> thread_grace);

// Runs one thread at a time, in virtual time, and lets the seed choose which.
std::unique_ptr<Scheduler> MakeSeededScheduler(Cluster& cluster, uint64_t seed);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_SCHEDULER_H_
