#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "treecomm/sim/cluster.h"
#include "treecomm/sim/diagnosis.h"
#include "treecomm/sim/random.h"
#include "treecomm/sim/scheduler.h"

namespace treecomm::internal {
namespace {

// Ranks whose clocks are this close may run in any order. The order never
// changes a modelled time, since a call ends after its last rank's arrival.
constexpr int64_t kWindowNanoseconds = 1'000'000;

// How often to look for a deadlock among some ranks while others run.
constexpr uint64_t kTurnsPerRankBetweenSearches = 256;

class SeededScheduler final : public Scheduler {
 public:
  SeededScheduler(Cluster& cluster, uint64_t seed)
      : cluster_(cluster), seed_(seed) {}

  void Supervise(Lock& lock) override {
    PassTurn();
    all_ended_.wait(lock, [&] { return threads_.empty(); });
  }

  void Add(SimThread& thread) override { threads_.push_back(&thread); }
  void Begin(SimThread& thread, Lock& lock) override {
    AwaitTurn(thread, lock);
  }

  void End(SimThread& thread) override {
    std::erase(threads_, &thread);
    if (threads_.empty()) return all_ended_.notify_one();
    PassTurn();
  }

  void Yield(SimThread& thread, Lock& lock) override {
    PassTurn();
    AwaitTurn(thread, lock);
  }

  // Time must pass, or ranks whose clocks are ahead would never get a turn.
  void Poll(SimThread& thread, Lock& lock) override {
    ClockOf(thread) =
        std::min(ClockOf(thread).load(), kNever - 1 - kWindowNanoseconds) +
        kWindowNanoseconds;
    Yield(thread, lock);
  }

  void Sleep(SimThread& thread, Lock& lock) override {
    thread.ready = false;
    Yield(thread, lock);
  }

  void Wake(SimThread& thread) override { thread.ready = true; }

  bool Park(Endpoint& endpoint, bool timed, Lock& lock) override {
    endpoint.sleeper->alarm = timed ? endpoint.deadline_at : kNever;
    Sleep(*endpoint.sleeper, lock);
    return !endpoint.parked;
  }

  void Wake(Endpoint& endpoint) override { Wake(*endpoint.sleeper); }

 private:
  // The threads of a rank share its clock.
  std::atomic<int64_t>& ClockOf(const SimThread& thread) {
    return cluster_.rank(thread.rank).clock;
  }

  void AwaitTurn(SimThread& thread, Lock& lock) {
    thread.wakeup.wait(lock, [&] { return current_ == &thread; });
    thread.alarm = kNever;
  }

  void PassTurn() {
    if (++turns_ % (kTurnsPerRankBetweenSearches * cluster_.size()) == 0) {
      BreakOneDeadlock();
    }
    current_ = Choose();
    current_->wakeup.notify_one();
  }

  SimThread* Choose() {
    int64_t earliest = kNever;
    int64_t alarm = kNever;
    SimThread* sleeper = nullptr;
    for (SimThread* thread : threads_) {
      if (thread->ready) {
        earliest = std::min(earliest, ClockOf(*thread).load());
      } else if (thread->alarm < alarm) {
        alarm = thread->alarm;
        sleeper = thread;
      }
    }
    if (earliest == kNever || alarm < earliest) {
      // If no thread is ready, each waits for another, so there is a cycle.
      if (BreakOneDeadlock()) return Choose();
      if (sleeper == nullptr) {
        std::fputs("treecomm: submitted functions wait for each other\n",
                   stderr);
        std::abort();
      }
      ClockOf(*sleeper) = std::max(ClockOf(*sleeper).load(), alarm);
      return sleeper;
    }
    const int64_t window = std::min(kWindowNanoseconds, alarm - earliest);
    candidates_.clear();
    for (SimThread* thread : threads_) {
      if (thread->ready && ClockOf(*thread).load() - earliest <= window) {
        candidates_.push_back(thread);
      }
    }
    return candidates_[Draw(seed_, turns_) % candidates_.size()];
  }

  bool BreakOneDeadlock() {
    const Cycle cycle = FindCycle(
        cluster_.ranks(), [](const Endpoint&) { return true; },
        /*across_groups=*/true);
    if (cycle.empty()) return false;
    cluster_.BreakDeadlock(cycle);
    return true;
  }

  Cluster& cluster_;
  const uint64_t seed_;
  std::vector<SimThread*> threads_;  // In the order of their start.
  std::vector<SimThread*> candidates_;
  SimThread* current_ = nullptr;
  uint64_t turns_ = 0;
  std::condition_variable all_ended_;
};

}  // namespace

std::unique_ptr<Scheduler> MakeSeededScheduler(Cluster& cluster,
                                               uint64_t seed) {
  return std::make_unique<SeededScheduler>(cluster, seed);
}

}  // namespace treecomm::internal
