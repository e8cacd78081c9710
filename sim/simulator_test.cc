// Simulate as its users see it: options, threads, replay and faults.

#include "treecomm/sim/simulator.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/trace.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

using Code = absl::StatusCode;
using FaultKind = Fault::Kind;
using Ints = std::vector<int32_t>;

absl::Status JustBarrier(Communicator& comm) { return Barrier(comm); }

Ints Values(const Tree& tree) {
  return *tree.as<Tensor>()->ToVector<int32_t>();
}

// Uses both planes, a sub-communicator, a ring and a layout. Whatever faults it
// meets, a result is right, and the input stays as it was.
absl::Status Tour(Communicator& comm) {
  constexpr int kCount = 20'000;
  const int me = comm.rank(), n = comm.size();
  const Tensor mine = Tensor::Of(Ints(kCount, me));
  const Tree input = Tree::Dict({{"big", mine},
                                 {"odd", *mine.Slice(0, 0, 9, 2)},
                                 {"even", *mine.Slice(0, 1, 9, 2)}});
  const auto check = [&](const absl::StatusOr<Tree>& result, int value) {
    EXPECT_TRUE(Values(mine) == Ints(kCount, me));
    if (result.ok()) {
      EXPECT_TRUE(Values((*result)["big"]) == Ints(kCount, value));
      EXPECT_EQ(Values((*result)["odd"]), Ints(9, value));
    }
    return result.status();
  };
  TC_RETURN_IF_ERROR(check(Broadcast(comm, input, {.root = 1}), 1));
  TC_RETURN_IF_ERROR(check(AllReduce(comm, input), n * (n - 1) / 2));
  TC_ASSIGN_OR_RETURN(auto pair, Split(comm, me / 2));
  TC_RETURN_IF_ERROR(check(AllReduce(*pair, input, {.op = ReduceOp::kMax}),
                           std::min(me | 1, n - 1)));
  const int left = (me + n - 1) % n;
  TC_RETURN_IF_ERROR(check(SendRecv(comm, input, (me + 1) % n, left), left));
  const Mesh line({n}, {});
  TC_RETURN_IF_ERROR(check(
      Reshard(comm, input, Layout(line, {Partial()}), Layout::Replicated(line)),
      n * (n - 1) / 2));
  return Barrier(comm);
}

class ScopedSeedVariable {
 public:
  explicit ScopedSeedVariable(const char* value) {
    setenv("TREECOMM_SEED", value, 1);
  }
  ~ScopedSeedVariable() { unsetenv("TREECOMM_SEED"); }
};

TEST(SimulateTest, RefusesBadOptions) {
  const auto refuses = [](int ranks, const SimOptions& options,
                          std::string_view words) {
    return Reports(Simulate(ranks, JustBarrier, options),
                   Code::kInvalidArgument, {words});
  };
  EXPECT_TRUE(refuses(0, {}, "1 to 4096 ranks, not 0"));
  EXPECT_TRUE(refuses(4097, {}, "not 4097"));
  EXPECT_TRUE(refuses(2, {.communicator = {.staging_bytes = 1}}, "staging"));
  EXPECT_TRUE(refuses(2, {.traits = {.direct_bytes = 0}}, "direct_bytes"));
  EXPECT_TRUE(refuses(2, {.traits = {.summable_dtypes = 1}}, "bools"));
  EXPECT_TRUE(refuses(2, {.cost_model = {}}, "GPU per node"));
  EXPECT_TRUE(refuses(2, {.faults = {{.rank = 2}}}, "there are 2 ranks"));
  EXPECT_TRUE(refuses(2, {.faults = {{.at = -1}}}, "from 0"));
  EXPECT_TRUE(refuses(2, {.faults = {{.delay = absl::Seconds(-1)}}}, "delay"));
  EXPECT_TRUE(refuses(2, {.fault_rate = 0.5}, "needs a seed"));
  EXPECT_TRUE(refuses(2, {.seed = 1, .fault_rate = 2}, "from 0 to 1"));
  EXPECT_TRUE(Reports(SimulateSeeds(2, 0, JustBarrier), Code::kInvalidArgument,
                      {"count of seeds"}));
  const ScopedSeedVariable variable("seven");
  EXPECT_TRUE(refuses(2, {}, "TREECOMM_SEED is \"seven\""));
}

TEST(SimulateTest, RunsUnderAnyTraits) {
  for (const SimTraits& traits :
       {SimTraits(), SimTraits{1, 0, true}, SimTraits{1 << 20, 0, false}}) {
    EXPECT_TRUE(IsOk(Simulate(3, Tour, {.traits = traits})));
    EXPECT_TRUE(IsOk(Simulate(2, Tour, {.traits = traits, .spin = false})));
  }
}

TEST(SimulateTest, IsAWorld) {
  const absl::StatusOr<std::unique_ptr<World>> world = OpenWorld();
  ASSERT_TRUE(world.ok());
  std::atomic<int> ranks = 0;
  EXPECT_TRUE(IsOk((*world)->Run([&](Communicator& comm) {
    ++ranks;
    EXPECT_EQ(comm.backend(), "sim");
    return Barrier(comm);
  })));
  EXPECT_EQ(ranks, 2);
}

TEST(SimulateTest, ACommunicatorThatOutlivesTheRunIsClosed) {
  for (const SimOptions& options : {SimOptions(), SimOptions{.seed = 1}}) {
    std::optional<Communicator> kept[2];
    const auto keep = [&](Communicator& comm) -> absl::Status {
      TC_ASSIGN_OR_RETURN(kept[comm.rank()], Split(comm, 0));
      return absl::OkStatus();
    };
    EXPECT_TRUE(IsOk(Simulate(2, keep, options)));
    EXPECT_TRUE(Reports(Barrier(*kept[0]), Code::kAborted, {"has returned"}));
  }
}

absl::Status ReduceOnTwoThreads(Communicator& comm) {
  TC_ASSIGN_OR_RETURN(auto other, Split(comm, 0));
  const auto work = [](Communicator& group) -> absl::Status {
    for (int step = 0; step < 100; ++step) {
      TC_ASSIGN_OR_RETURN(const Tree sum, AllReduce(group, step));
      EXPECT_EQ(*sum.as<int64_t>(), step * group.size());
    }
    return absl::OkStatus();
  };
  absl::Status second;
  std::thread thread([&] { second = work(*other); });
  absl::Status first = work(comm);
  thread.join();
  first.Update(second);
  return first;
}

TEST(ThreadsTest, EachMayUseItsOwnCommunicator) {
  EXPECT_TRUE(IsOk(Simulate(3, ReduceOnTwoThreads)));
}

TEST(ThreadsTest, ADeadlockThroughThemIsReported) {
  const auto fn = [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(auto other, Split(comm, 0));
    absl::Status status;
    if (comm.rank() == 0) std::thread([&] { status = Barrier(comm); }).join();
    status.Update(Barrier(*other));
    if (comm.rank() == 1) status.Update(Barrier(comm));
    return status;
  };
  EXPECT_TRUE(Reports(Simulate(2, fn,
                               {.communicator = {.timeout = absl::Seconds(30)},
                                .thread_grace = absl::Milliseconds(20)}),
                      Code::kDeadlineExceeded, {"deadlock, in a cycle of 2"}));
}

TEST(ThreadsTest, OneThatIsOlderThanTheRunMayWaitForABusyRank) {
  absl::Notification handed, done;
  Communicator* task = nullptr;
  std::thread pool([&] {
    handed.WaitForNotification();
    EXPECT_TRUE(IsOk(Barrier(*task)));
    done.Notify();
  });
  EXPECT_TRUE(IsOk(Simulate(2, [&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(auto other, Split(comm, 0));
    if (comm.rank() == 1) {
      TC_RETURN_IF_ERROR(Barrier(*other));
      return Barrier(comm);
    }
    task = &comm;
    handed.Notify();
    absl::SleepFor(absl::Milliseconds(300));  // Several searches for a cycle.
    absl::Status status = Barrier(*other);
    done.WaitForNotification();
    return status;
  })));
  pool.join();
}

TEST(ThreadsTest, ASeededRunRefusesThem) {
  const auto fn = [](Communicator& comm) {
    absl::Status status;
    std::thread([&] { status = Barrier(comm); }).join();
    return status;
  };
  EXPECT_TRUE(Reports(Simulate(2, fn, {.seed = 1}), Code::kAborted,
                      {"only a rank's own thread"}));
}

TEST(ThreadsTest, TwoOnOneCommunicatorGetAnError) {
  // Rank 1 holds the first of rank 0's calls until the second is refused.
  absl::Notification refused;
  EXPECT_TRUE(IsOk(Simulate(2, [&](Communicator& comm) {
    if (comm.rank() == 1) {
      refused.WaitForNotification();
      TC_RETURN_IF_ERROR(Barrier(comm));
      return Tour(comm);
    }
    std::atomic<int> errors = 0;
    const auto call = [&] {
      const absl::Status status = Barrier(comm);
      if (status.ok()) return;
      EXPECT_TRUE(Reports(status, Code::kFailedPrecondition, {"thread"}));
      if (++errors == 1) refused.Notify();
    };
    std::thread second(call);
    call();
    second.join();
    EXPECT_EQ(errors, 1);
    return Tour(comm);
  })));
}

// The order in which ranks ran, and the trace.
std::pair<Ints, std::string> Replay(uint64_t seed, double fault_rate = 0) {
  const auto trace = std::make_shared<Trace>();
  Ints order;
  const auto fn = [&](Communicator& comm) {
    order.push_back(comm.rank());
    const absl::Status status = Tour(comm);
    order.push_back(comm.rank());
    return status;
  };
  const absl::Status status = Simulate(4, fn,
                                       {.communicator = {.trace = trace},
                                        .seed = seed,
                                        .fault_rate = fault_rate});
  return {order, trace->ToJson() + status.ToString()};
}

TEST(ReplayTest, OneSeedGivesOneScheduleAndOneTrace) {
  std::set<Ints> schedules;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const auto run = Replay(seed);
    EXPECT_TRUE(run == Replay(seed));
    EXPECT_TRUE(Replay(seed, 0.05) == Replay(seed, 0.05));
    // Without faults, modelled times do not depend on the schedule.
    EXPECT_TRUE(run.second == Replay(0).second);
    schedules.insert(run.first);
  }
  EXPECT_GT(schedules.size(), 4u);
  const std::string json = Replay(0).second;
  for (const char* name : {"agree", "pack", "move", "unpack", "rank 3"}) {
    EXPECT_TRUE(absl::StrContains(json, absl::StrCat("\"", name, "\"")))
        << name;
  }
}

TEST(ReplayTest, ASweepFindsARaceAndSaysHowToReplayIt) {
  int runs = 0;
  bool saved = false;
  SimReport report;
  const auto racy = [&](Communicator& comm) {
    if (comm.rank() == 0) ++runs, saved = false;
    TC_RETURN_IF_ERROR(Barrier(comm));
    if (comm.rank() == 0) saved = true;
    return saved ? absl::OkStatus() : absl::NotFoundError("no checkpoint");
  };
  const absl::Status found = SimulateSeeds(2, 100, racy, {.report = &report});
  ASSERT_TRUE(report.seed.has_value());
  const std::string seed = absl::StrCat(*report.seed);
  EXPECT_TRUE(Reports(found, Code::kNotFound,
                      {"rank 1: no checkpoint", "TREECOMM_SEED=" + seed}));
  EXPECT_EQ(Simulate(2, racy, {.seed = report.seed}), found);

  const ScopedSeedVariable variable(seed.c_str());
  runs = 0;
  EXPECT_EQ(Simulate(2, racy), found);
  EXPECT_EQ(SimulateSeeds(2, 100, racy, {.seed = 1000}), found);
  EXPECT_EQ(runs, 2);
}

TEST(ReplayTest, DeadlinesAreVirtual) {
  SimReport report;
  const auto late_by = [&](absl::Duration delay) {
    return Simulate(3, JustBarrier,
                    {.seed = 5,
                     .faults = {{FaultKind::kDelay, 2, 0, delay}},
                     .report = &report});
  };
  EXPECT_TRUE(IsOk(late_by(absl::Minutes(9))));
  EXPECT_EQ(absl::ToInt64Seconds(report.modelled_time), 9 * 60);
  EXPECT_TRUE(Reports(late_by(absl::Minutes(11)), Code::kDeadlineExceeded,
                      {"time ran out after 10m", "for rank 2 in Barrier #1"}));
  EXPECT_TRUE(Reports(
      Simulate(2, JustBarrier,
               {.communicator = {.timeout = absl::Microseconds(1)}, .seed = 5}),
      Code::kDeadlineExceeded, {"time ran out after 1us"}));
}

TEST(ReplayTest, TheRoundsOfACallShareItsDeadline) {
  const auto fn = [](Communicator& comm) {
    return Broadcast(comm, Tensor::Of(Ints(100'000))).status();
  };
  const Fault first = {FaultKind::kDelay, 1, 0, absl::Minutes(6)};
  const Fault second = {FaultKind::kDelay, 1, 1, absl::Minutes(6)};
  EXPECT_TRUE(IsOk(Simulate(2, fn, {.seed = 0, .faults = {second}})));
  EXPECT_TRUE(Reports(Simulate(2, fn, {.seed = 0, .faults = {first, second}}),
                      Code::kDeadlineExceeded, {"time ran out"}));
}

TEST(FaultTest, AtEveryCallAndAllocation) {
  SimReport clean;
  ASSERT_TRUE(IsOk(Simulate(3, Tour, {.report = &clean})));
  for (FaultKind kind : {FaultKind::kKill, FaultKind::kFailCall,
                         FaultKind::kFailAllocation, FaultKind::kDelay}) {
    const bool allocation = kind == FaultKind::kFailAllocation;
    for (int rank = 0; rank < 3; ++rank) {
      const int64_t count =
          (allocation ? clean.allocations : clean.transport_calls)[rank];
      EXPECT_GT(count, 2);
      for (int64_t at = 0; at < count; ++at) {
        const Fault fault = {kind, rank, at, absl::Microseconds(100)};
        SimReport report;
        SimOptions options = {.faults = {fault}, .report = &report};
        if (at % 2 == rank % 2) options.seed = at;
        const absl::Status status = Simulate(3, Tour, options);
        EXPECT_EQ(report.faults, options.faults);
        if (kind == FaultKind::kDelay) {
          EXPECT_TRUE(IsOk(status));
        } else {
          EXPECT_TRUE(Reports(status, Code::kAborted, {fault.ToString()}));
        }
      }
    }
  }
}

TEST(FaultTest, AKillClosesAllCommunicatorsAndAFailureOne) {
  for (FaultKind kind : {FaultKind::kKill, FaultKind::kFailCall}) {
    const auto fn = [&](Communicator& comm) -> absl::Status {
      TC_ASSIGN_OR_RETURN(auto other, Split(comm, 0));
      absl::Status status;
      while (status.ok()) status = Barrier(*other);
      EXPECT_EQ(status.code(), Code::kAborted);
      return Barrier(comm);
    };
    EXPECT_EQ(Simulate(3, fn, {.faults = {{kind, 1, 10}}}).ok(),
              kind == FaultKind::kFailCall);
  }
}

TEST(FaultTest, ARankThatFailsAgainWhileItCleansUpIsStillTheCause) {
  const auto fn = [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(auto pair, Split(comm, comm.rank() / 2));
    if (comm.rank() < 2) return absl::OkStatus();
    absl::Status status;
    while (status.ok()) status = Barrier(*pair);
    if (comm.rank() == 2) {
      EXPECT_FALSE(Barrier(comm).ok());
    }
    return status;
  };
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const absl::Status status = Simulate(
        4, fn, {.seed = seed, .faults = {{FaultKind::kFailCall, 2, 10}}});
    EXPECT_TRUE(Reports(status, Code::kAborted, {"injected fault"}));
    EXPECT_TRUE(absl::StartsWith(status.message(), "rank 2: ")) << status;
  }
}

TEST(FaultTest, OneThatARankSurvivedIsNotTheCause) {
  const auto fn = [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(auto other, Split(comm, 0));
    while (Barrier(*other).ok()) {
    }
    TC_RETURN_IF_ERROR(Barrier(comm));
    if (comm.rank() == 2) comm.Abort("no such shard");
    return Barrier(comm);
  };
  const absl::Status status =
      Simulate(3, fn, {.seed = 0, .faults = {{FaultKind::kFailCall, 1, 10}}});
  EXPECT_TRUE(Reports(status, Code::kAborted, {"no such shard"}));
  EXPECT_TRUE(absl::StartsWith(status.message(), "rank 2: ")) << status;
}

TEST(FaultTest, RandomOnesReplayAsAScript) {
  std::set<FaultKind> kinds;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SimReport report;
    const absl::Status status = Simulate(
        3, Tour, {.seed = seed, .fault_rate = 0.02, .report = &report});
    EXPECT_EQ(Simulate(3, Tour, {.seed = seed, .faults = report.faults}),
              status);
    bool harmless = true;
    for (const Fault& fault : report.faults) {
      kinds.insert(fault.kind);
      harmless &= fault.kind == FaultKind::kDelay;
    }
    EXPECT_EQ(status.ok(), harmless) << status;
  }
  EXPECT_EQ(kinds.size(), 4u);
}

TEST(FaultTest, AnErrorThatLeavesTheCommunicatorUsableLeavesOutAlone) {
  EXPECT_TRUE(IsOk(Simulate(3, [](Communicator& comm) {
    for (int count : {4, 100'000}) {
      const Tree out = Tensor::Of(Ints(count, 7));
      const ReduceOp op = comm.rank() == 2 ? ReduceOp::kMax : ReduceOp::kSum;
      EXPECT_EQ(
          AllReduce(comm, Tensor::Of(Ints(count, 1)), {.op = op, .out = &out})
              .status()
              .code(),
          Code::kFailedPrecondition);
      EXPECT_TRUE(Values(out) == Ints(count, 7));
    }
    return Barrier(comm);
  })));
}

TEST(HistoryTest, IsBoundedAndEndsATimeoutsMessage) {
  std::string history;
  const absl::Status status = Simulate(2, [&](Communicator& comm) {
    for (int call = 0; call < 99; ++call) TC_RETURN_IF_ERROR(Barrier(comm));
    if (comm.rank() == 1) return absl::OkStatus();
    absl::Status last = AllGather(comm, 1).status();
    history = comm.History();
    return last;
  });
  EXPECT_TRUE(
      absl::StartsWith(history, "Barrier #37 at sim/simulator_test.cc:"));
  EXPECT_TRUE(absl::EndsWith(history, ": DEADLINE_EXCEEDED")) << history;
  EXPECT_EQ(std::count(history.begin(), history.end(), '#'), 64);
  EXPECT_TRUE(
      Reports(status, Code::kDeadlineExceeded,
              {"of rank 0:\n  Barrier #97 at", "\n  AllGather #100 at"}));
}

}  // namespace
}  // namespace treecomm::internal
