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
      : cluster_(cluster), thread_grace_(thread_grace) {}

  void Supervise(Lock& lock) override {
    first_threads_ = ListThreads();
    while (alive_ > 0) {
      if (supervisor_.wait_for(lock, kTick) == std::cv_status::timeout) ++tick_;
      while (alive_ > 0 && BreakOneDeadlock()) {
      }
    }
  }

  void Add(SimThread&) override {
    ++alive_;
    ++awake_;
  }
  void Begin(SimThread&, Lock&) override {}
  void Yield(SimThread&, Lock&) override {}
  void Poll(SimThread&, Lock&) override {}

  void End(SimThread&) override {
    --alive_;
    Rest();
  }

  void Sleep(SimThread& thread, Lock& lock) override {
    Rest();
    thread.wakeup.wait(lock, [&] { return thread.awaited == nullptr; });
  }

  void Wake(SimThread& thread) override {
    ++awake_;
    thread.wakeup.notify_one();
  }

  bool Park(Endpoint& endpoint, bool timed, Lock& lock) override {
    endpoint.parked_since = tick_;
    if (endpoint.sleeper != nullptr) Rest();
    const auto woken = [&] { return !endpoint.parked; };
    const Deadline& deadline = endpoint.call->deadline;
    if (timed && !deadline.is_never()) {
      return endpoint.wakeup.wait_until(lock, deadline.when(), woken);
    }
    endpoint.wakeup.wait(lock, woken);
    return true;
  }

  void Wake(Endpoint& endpoint) override {
    if (endpoint.sleeper != nullptr) ++awake_;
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
    Cycle cycle = FindCycle(cluster_.ranks(), settled, /*across_groups=*/false);
    if (cycle.empty()) {
      cycle = FindCycle(cluster_.ranks(), settled, /*across_groups=*/true);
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
      if (endpoint->sleeper == nullptr) {
        return kDefaultThreadGrace;
      }
    }
    const std::vector<int64_t> threads = ListThreads();
    int64_t started = std::ranges::count_if(threads, [&](int64_t id) {
      return !std::ranges::binary_search(first_threads_, id);
    });
    for (int rank = 0; rank < cluster_.size(); ++rank) {
      started -= std::ssize(cluster_.rank(rank).workers);
    }
    const bool none_new = !threads.empty() && started <= 0;
    return none_new ? absl::ZeroDuration() : kDefaultThreadGrace;
  }

  Cluster& cluster_;
  const std::optional<absl::Duration> thread_grace_;
  std::vector<int64_t> first_threads_;
  int alive_ = 0;  // SimThreads that have not ended.
  int awake_ = 0;  // Those of them that do not sleep.
  uint64_t tick_ = 0;
  std::condition_variable supervisor_;
};

}  // namespace

std::unique_ptr<Scheduler> MakeFreeScheduler(
    Cluster& cluster, std::optional<absl::Duration> thread_grace) {
  return std::make_unique<FreeScheduler>(cluster, thread_grace);
}

}  // namespace treecomm::internal
