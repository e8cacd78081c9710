// Asynchronous calls under both schedulers.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

Pending<absl::Status> SubmitBarrier(Communicator& comm) {
  return Submit(comm, [](Communicator& own) { return Barrier(own); });
}

// The order in which the ranks' threads got to their steps.
std::string EventsOf(uint64_t seed) {
  std::string events;
  const auto run = [&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Communicator second, Duplicate(comm));
    for (int i = 0; i < 5; ++i) {
      Submit(second, [&](Communicator& own) {
        absl::StrAppend(&events, " w", own.rank());
        return Barrier(own);
      });
      TC_RETURN_IF_ERROR(Barrier(comm));
      absl::StrAppend(&events, " m", comm.rank());
    }
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(Simulate(3, run, {.seed = seed})));
  return events;
}

TEST(SimWorkerTest, ASeedFixesTheTurnsOfWorkers) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    EXPECT_EQ(EventsOf(seed), EventsOf(seed));
    EXPECT_NE(EventsOf(seed), EventsOf(seed + 1));
  }
}

// Each rank starts on its own communicator, and needs the other rank to join.
absl::Status Cross(Communicator& comm, bool waits_too_early) {
  TC_ASSIGN_OR_RETURN(Communicator second, Duplicate(comm));
  const Pending first = SubmitBarrier(comm.rank() == 0 ? comm : second);
  if (waits_too_early) TC_RETURN_IF_ERROR(first.Wait());
  // Longer than the free scheduler takes to see two parked calls.
  absl::SleepFor(absl::Milliseconds(250));
  TC_RETURN_IF_ERROR(Barrier(comm.rank() == 0 ? second : comm));
  return first.Wait();
}

TEST(SimWorkerTest, ADeadlockNeedsRanksThatWait) {
  for (const std::optional<uint64_t> seed : {std::optional<uint64_t>(), {1}}) {
    EXPECT_TRUE(
        IsOk(Simulate(2, [](Communicator& comm) { return Cross(comm, false); },
                      {.thread_grace = absl::ZeroDuration(), .seed = seed})));
    EXPECT_TRUE(Reports(
        Simulate(2, [](Communicator& comm) { return Cross(comm, true); },
                 {.seed = seed}),
        absl::StatusCode::kDeadlineExceeded,
        {"deadlock, in a cycle of 2 calls", "worker_test.cc"}));
  }
}

TEST(SimWorkerTest, ARankThatReturnsFinishesWhatItSubmitted) {
  const auto run = [](Communicator& comm) {
    if (comm.rank() == 1) return Barrier(comm);
    SubmitBarrier(comm);
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(Simulate(2, run)));
  EXPECT_TRUE(IsOk(SimulateSeeds(2, 10, run)));
}

TEST(SimWorkerTest, ARanksErrorIsNotHiddenByWhatItSubmitted) {
  const auto run = [](Communicator& comm) {
    if (comm.rank() == 0) return Barrier(comm);
    Submit(comm, [](Communicator& own) { return Recv(own, 0); });
    return absl::NotFoundError("no batch");
  };
  for (uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_TRUE(absl::IsNotFound(Simulate(2, run, {.seed = seed})));
  }
}

TEST(SimWorkerTest, PollingLetsADelayedRankArrive) {
  const auto run = [](Communicator& comm) {
    const Pending barrier = SubmitBarrier(comm);
    while (!barrier.IsDone()) {
    }
    return barrier.Wait();
  };
  EXPECT_TRUE(IsOk(Simulate(
      2, run,
      {.seed = 0, .faults = {{Fault::Kind::kDelay, 1, 0, absl::Seconds(1)}}})));
}

TEST(SimWorkerTest, AFunctionMayOwnItsCommunicatorAndSubmitMore) {
  const auto run = [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Communicator made, Duplicate(comm));
    auto second = std::make_shared<Communicator>(std::move(made));
    Submit(*second, [second](Communicator& own) {
      EXPECT_TRUE(IsOk(SubmitBarrier(own).Wait()));
      return absl::OkStatus();
    });
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(Simulate(2, run)));
  EXPECT_TRUE(IsOk(SimulateSeeds(2, 10, run)));
}

}  // namespace
}  // namespace treecomm::internal
