#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <vector>

#include "treecomm/sim/cluster.h"
#include "treecomm/sim/diagnosis.h"
#include "treecomm/sim/scheduler.h"
#include "treecomm/sim/system.h"

namespace treecomm::internal {
namespace {

// How often to look for a deadlock among some ranks while others run.
constexpr std::chrono::milliseconds kTick(50);
constexpr absl::Duration kDefaultThreadGrace = absl::Seconds(10);

class FreeScheduler final : public Scheduler {
 public:
  FreeScheduler(Cluster& cluster, std::optional<absl::Duration> thread_grace)
      : cluster_(cluster),
        thread_grace_(thread_grace),
        alive_(cluster.size()),
        awake_(cluster.size()) {}

  void Supervise(Lock& lock) override {
    first_threads_ = ListThreads();
    while (alive_ > 0) {
      if (supervisor_.wait_for(lock, kTick) == std::cv_status::timeout) ++tick_;
      while (alive_ > 0 && BreakOneDeadlock()) {
      }
    }
  }

  void Begin(int /*rank*/, Lock& /*lock*/) override {}
  void Yield(int /*rank*/, Lock& /*lock*/) override {}

  void End(int /*rank*/) override {
    --alive_;
    Rest();
  }

  bool Park(Endpoint& endpoint, bool timed, Lock& lock) override {
    endpoint.parked_since = tick_;
    if (cluster_.rank(endpoint.world_rank).parked_in == &endpoint) Rest();
    const auto woken = [&] { return !endpoint.parked; };
    const Deadline& deadline = endpoint.call->deadline;
    if (timed && !deadline.is_never()) {
      return endpoint.wakeup.wait_until(lock, deadline.when(), woken);
    }
    endpoint.wakeup.wait(lock, woken);
    return true;
  }

  void Wake(Endpoint& endpoint) override {
    if (cluster_.rank(endpoint.world_rank).parked_in == &endpoint) ++awake_;
    endpoint.wakeup.notify_one();
  }

 private:
  void Rest() {
    if (--awake_ == 0) supervisor_.notify_one();
  }

  bool BreakOneDeadlock() {
    // While ranks run, let those on their way arrive, for a fuller report.
    const auto settled = [&](const Endpoint& endpoint) {
      return awake_ == 0 || Ticks(endpoint) > 1;
    };
    Cycle cycle = FindCycle(cluster_, settled, /*across_groups=*/false);
    if (cycle.empty()) {
      cycle = FindCycle(cluster_, settled, /*across_groups=*/true);
      if (cycle.empty()) return false;
      // Another thread of one of these ranks might yet make the missing call.
      const absl::Duration grace = Grace(cycle);
      for (const Endpoint* endpoint : cycle) {
        const int64_t whole_ticks = std::max<int64_t>(Ticks(*endpoint) - 1, 0);
        if (whole_ticks * absl::FromChrono(kTick) < grace) return false;
      }
    }
    cluster_.BreakDeadlock(cycle);
    return true;
  }

  int64_t Ticks(const Endpoint& endpoint) const {
    return static_cast<int64_t>(tick_ - endpoint.parked_since);
  }

  absl::Duration Grace(const Cycle& cycle) const {
    if (thread_grace_.has_value()) return *thread_grace_;
    for (const Endpoint* endpoint : cycle) {
      // Another thread made this call, even if that is older than the run.
      if (cluster_.rank(endpoint->world_rank).parked_in != endpoint) {
        return kDefaultThreadGrace;
      }
    }
    const std::vector<int64_t> threads = ListThreads();
    const bool none_new =
        !threads.empty() &&
        std::includes(first_threads_.begin(), first_threads_.end(),
                      threads.begin(), threads.end());
    return none_new ? absl::ZeroDuration() : kDefaultThreadGrace;
  }

  Cluster& cluster_;
  const std::optional<absl::Duration> thread_grace_;
  std::vector<int64_t> first_threads_;
  int alive_;  // Ranks that have not ended.
  int awake_;  // Those of them whose own thread is not parked.
  uint64_t tick_ = 0;
  std::condition_variable supervisor_;
};

}  // namespace

std::unique_ptr<Scheduler> MakeFreeScheduler(
    Cluster& cluster, std::optional<absl::Duration> thread_grace) {
  return std::make_unique<FreeScheduler>(cluster, thread_grace);
}

}  // namespace treecomm::internal
