#include "treecomm/sim/diagnosis.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/core/base/rank_list.h"

namespace treecomm::internal {
namespace {

// Of a longer cycle, the middle is left out.
constexpr size_t kMaxCycleLines = 8;

std::string SortedRankList(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  return RankList(ranks);
}

// "in AllReduce #4 at train.cc:41 (communicator of ranks 0-3)"
std::string Where(const Endpoint& endpoint) {
  const CallInfo& call = *endpoint.call;
  std::string text = absl::StrCat("in ", call.ToString(), " at ",
                                  call.site.file(), ":", call.site.line());
  if (!endpoint.group->is_world) {
    absl::StrAppend(&text, " (communicator of ",
                    SortedRankList(endpoint.group->world_ranks), ")");
  }
  return text;
}

// The call that a thread sleeps in, or that the worker it waits for does.
Endpoint* ParkedCall(const RankState& rank, const SimThread* thread) {
  for (size_t i = 0; i < rank.workers.size() && thread->awaited != nullptr;
       ++i) {
    thread = thread->awaited;
  }
  return thread->parked_in;
}

// A call that holds up the rank's own thread, or else a thread that the user
// started; or null. An asynchronous call that nobody waits for holds up none.
Endpoint* ParkedCall(const RankState& rank) {
  if (Endpoint* call = ParkedCall(rank, &rank.thread)) return call;
  for (Endpoint* endpoint : rank.endpoints) {
    if (endpoint->parked && endpoint->sleeper == nullptr) return endpoint;
  }
  return nullptr;
}

// The call that must end before `peer` can make its next; or null.
Endpoint* CallAheadOf(absl::Span<const RankState> states,
                      const Endpoint& peer) {
  const RankState& rank = states[peer.world_rank];
  return peer.worker != nullptr ? ParkedCall(rank, peer.worker)
                                : ParkedCall(rank);
}

}  // namespace

Cycle FindCycle(absl::Span<const RankState> states,
                absl::FunctionRef<bool(const Endpoint&)> eligible,
                bool across_groups) {
  enum class Mark { kUnseen, kOnPath, kCleared };
  std::unordered_map<const Endpoint*, Mark> marks;
  Cycle path;
  std::vector<int> next_peer;  // For each step of the path.
  // Says whether the step closes a cycle.
  const auto step_to = [&](Endpoint* endpoint) {
    if (endpoint == nullptr || !endpoint->parked || !eligible(*endpoint)) {
      return false;
    }
    Mark& mark = marks[endpoint];
    if (mark != Mark::kUnseen) return mark == Mark::kOnPath;
    mark = Mark::kOnPath;
    path.push_back(endpoint);
    next_peer.push_back(0);
    return false;
  };
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    for (Endpoint* start : states[rank].endpoints) {
      step_to(start);
      while (!path.empty()) {
        Endpoint& waiter = *path.back();
        if (next_peer.back() == waiter.group->size()) {
          marks[&waiter] = Mark::kCleared;
          path.pop_back();
          next_peer.pop_back();
          continue;
        }
        Endpoint* peer = &waiter.group->members[next_peer.back()++];
        if (!waiter.Awaits(*peer)) continue;
        if (across_groups && peer->activity == Endpoint::Activity::kIdle) {
          peer = CallAheadOf(states, *peer);
        }
        if (step_to(peer)) {
          return {std::find(path.begin(), path.end(), peer), path.end()};
        }
      }
    }
  }
  return {};
}

std::string DescribeWait(const Endpoint& endpoint,
                         absl::Span<const Endpoint* const> awaited) {
  std::vector<int> ranks;
  for (const Endpoint* peer : awaited) ranks.push_back(peer->world_rank);
  return absl::StrCat("rank ", endpoint.world_rank, " waits for ",
                      SortedRankList(std::move(ranks)), " ", Where(endpoint));
}

std::string DescribeTimeout(absl::Span<const RankState> states,
                            const Endpoint& endpoint) {
  const std::vector<const Endpoint*> awaited = endpoint.Awaited();
  std::vector<std::string> facts(states.size());
  for (const Endpoint* peer : awaited) {
    const Endpoint* call = CallAheadOf(states, *peer);
    facts[peer->world_rank] = call == nullptr
                                  ? "busy outside treecomm"
                                  : absl::StrCat("waiting ", Where(*call));
  }
  return absl::StrCat("time ran out after ",
                      absl::FormatDuration(endpoint.call->deadline.timeout()),
                      ": ", DescribeWait(endpoint, awaited), "; ",
                      GroupByRank(facts, "is", "are"));
}

std::string DescribeDeadlock(absl::Span<const RankState> states,
                             const Cycle& cycle) {
  std::vector<std::string> others(states.size());
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    if (const Endpoint* call = ParkedCall(states[rank])) {
      others[rank] = Where(*call);
    }
  }
  std::string text =
      absl::StrCat("deadlock, in a cycle of ", cycle.size(), " calls:");
  for (size_t i = 0; i < cycle.size(); ++i) {
    others[cycle[i]->world_rank].clear();
    const size_t left = cycle.size() - i;
    if (i + 2 < kMaxCycleLines || left <= 2) {
      const Endpoint* next = cycle[(i + 1) % cycle.size()];
      absl::StrAppend(&text, "\n  ", DescribeWait(*cycle[i], {next}));
    } else if (i + 2 == kMaxCycleLines) {
      absl::StrAppend(&text, "\n  ... ", left - 2, " more ...");
    }
  }
  const std::string rest = GroupByRank(others, "waits", "wait");
  if (!rest.empty()) absl::StrAppend(&text, "\n  outside the cycle, ", rest);
  return text;
}

}  // namespace treecomm::internal
