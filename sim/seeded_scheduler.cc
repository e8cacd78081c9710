#include <algorithm>
#include <condition_variable>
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
      : cluster_(cluster),
        seed_(seed),
        players_(cluster.size()),
        alive_(cluster.size()) {}

  void Supervise(Lock& lock) override {
    PassTurn();
    all_ended_.wait(lock, [&] { return alive_ == 0; });
  }

  void Begin(int rank, Lock& lock) override { AwaitTurn(rank, lock); }

  void End(int rank) override {
    players_[rank].ready = false;
    if (--alive_ == 0) return all_ended_.notify_one();
    PassTurn();
  }

  void Yield(int rank, Lock& lock) override {
    PassTurn();
    AwaitTurn(rank, lock);
  }

  bool Park(Endpoint& endpoint, bool timed, Lock& lock) override {
    Player& player = players_[endpoint.world_rank];
    player.ready = false;
    player.alarm = timed ? endpoint.deadline_at : kNever;
    Yield(endpoint.world_rank, lock);
    return !endpoint.parked;
  }

  void Wake(Endpoint& endpoint) override {
    players_[endpoint.world_rank].ready = true;
  }

 private:
  struct Player {
    bool ready = true;
    int64_t alarm = kNever;  // While it is parked.
    std::condition_variable turn;
  };

  void AwaitTurn(int rank, Lock& lock) {
    players_[rank].turn.wait(lock, [&] { return current_ == rank; });
    players_[rank].alarm = kNever;
  }

  void PassTurn() {
    if (++turns_ % (kTurnsPerRankBetweenSearches * players_.size()) == 0) {
      BreakOneDeadlock();
    }
    current_ = Choose();
    players_[current_].turn.notify_one();
  }

  int Choose() {
    int64_t earliest = kNever;
    int64_t alarm = kNever;
    int sleeper = -1;
    for (int rank = 0; rank < cluster_.size(); ++rank) {
      if (players_[rank].ready) {
        earliest = std::min(earliest, cluster_.rank(rank).clock.load());
      } else if (players_[rank].alarm < alarm) {
        alarm = players_[rank].alarm;
        sleeper = rank;
      }
    }
    if (earliest == kNever || alarm < earliest) {
      // If no rank is ready, each waits for a parked one, so there is a cycle.
      if (BreakOneDeadlock()) return Choose();
      std::atomic<int64_t>& clock = cluster_.rank(sleeper).clock;
      clock = std::max(clock.load(), alarm);
      return sleeper;
    }
    const int64_t window = std::min(kWindowNanoseconds, alarm - earliest);
    candidates_.clear();
    for (int rank = 0; rank < cluster_.size(); ++rank) {
      if (players_[rank].ready &&
          cluster_.rank(rank).clock.load() - earliest <= window) {
        candidates_.push_back(rank);
      }
    }
    return candidates_[Draw(seed_, turns_) % candidates_.size()];
  }

  bool BreakOneDeadlock() {
    const Cycle cycle = FindCycle(
        cluster_, [](const Endpoint&) { return true; }, /*across_groups=*/true);
    if (cycle.empty()) return false;
    cluster_.BreakDeadlock(cycle);
    return true;
  }

  Cluster& cluster_;
  const uint64_t seed_;
  std::vector<Player> players_;
  std::vector<int> candidates_;
  int current_ = -1;
  int alive_;
  uint64_t turns_ = 0;
  std::condition_variable all_ended_;
};

}  // namespace

std::unique_ptr<Scheduler> MakeSeededScheduler(Cluster& cluster,
                                               uint64_t seed) {
  return std::make_unique<SeededScheduler>(cluster, seed);
}

}  // namespace treecomm::internal
