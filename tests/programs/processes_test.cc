// Random programs on real processes that are killed and stopped, against the
// model. sweep.h has the flags.

#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/programs/on_processes.h"
#include "treecomm/tests/programs/program.h"
#include "treecomm/tests/programs/sweep.h"
#include "treecomm/tests/programs/test_util.h"

namespace treecomm::model {
namespace {

TEST(ProgramsOnProcesses, MatchTheModel) {
  constexpr int64_t kUsualSeeds = 100;
  const Tally tally = Sweep(kUsualSeeds, [](uint64_t seed, Tally& counts) {
    return RunOnProcesses(RandomProgramForProcesses(seed), counts);
  });
  if (tally.at("programs") < kUsualSeeds) return;
  for (const char* what :
       {"calls: asynchronous", "Transfer", "Split", "kills, in a call",
        "stops that end in time, in a call",
        "stops past the deadline, in a call", "failure: ABORTED",
        "failure: DEADLINE_EXCEEDED"}) {
    EXPECT_TRUE(tally.contains(what)) << what;
  }
}

// Both ranks pass `value`.
Step Sum(const Value& value) {
  return {.script = ScriptOf(Both({.op = Op::kAllReduce}, value)),
          .needs_all = true};
}

// On two ranks, of which rank 1 gets a signal as it comes to the second step.
Program Signalled(Signal::Kind kind, std::vector<Step> steps) {
  Program program = {.groups = {{0, 1}},
                     .steps = std::move(steps),
                     .options = {.seed = 0},
                     .signals = {{1, {.kind = kind, .step = 1}}},
                     .impatient = kind == Signal::Kind::kLongStop};
  if (program.impatient) {
    program.options.communicator.timeout = absl::Milliseconds(100);
  }
  return program;
}

absl::Status Judged(const Program& program) {
  Tally tally;
  return RunOnProcesses(program, tally);
}

TEST(ProgramsOnProcesses, EachSignalHasItsEffect) {
  const auto tally_of = [](Signal::Kind kind) {
    Tally tally;
    EXPECT_EQ(RunOnProcesses(Signalled(kind, {Sum(1), Sum(2)}), tally),
              absl::OkStatus());
    return tally;
  };
  Tally tally = tally_of(Signal::Kind::kKill);
  EXPECT_EQ(tally["kills"], 1);
  EXPECT_EQ(tally["AllReduce"], 2);
  EXPECT_EQ(tally["failure: ABORTED"], 1);
  tally = tally_of(Signal::Kind::kStop);
  EXPECT_EQ(tally["stops that end in time"], 1);
  EXPECT_EQ(tally["AllReduce"], 4);
  tally = tally_of(Signal::Kind::kLongStop);
  EXPECT_EQ(tally["stops past the deadline"], 1);
  EXPECT_GE(tally["failure: DEADLINE_EXCEEDED"], 1);
}

// Runs `body` in place of a call.
class FakeScript final : public Script {
 public:
  using Body = std::function<absl::Status(Communicator&)>;

  explicit FakeScript(Body body)
      : Script({.name = "Fake"}), body_(std::move(body)) {}

  Role RoleOf(int) const override { return {.chooses_memory = false}; }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>&, Random&,
      const InvokeOptions&) const override {
    TC_RETURN_IF_ERROR(body_(comm));
    return std::vector<Tree>();
  }

 private:
  Body body_;
};

Step Fake(FakeScript::Body body) {
  return {.script = std::make_shared<FakeScript>(std::move(body)),
          .needs_all = true};
}

TEST(ProgramsOnProcesses, AKillExcusesNoWrongValue) {
  Step wrong = Sum(1);
  wrong.odd_rank = 1;
  wrong.odd_script = Sum(5).script;
  EXPECT_TRUE(
      Finds(Judged(Signalled(Signal::Kind::kKill, {wrong, Sum(1)})), "is 6 "));
}

TEST(ProgramsOnProcesses, AKillExcusesNoSuccessWithoutTheDead) {
  const Step idle = Fake([](Communicator&) { return absl::OkStatus(); });
  EXPECT_TRUE(Finds(Judged(Signalled(Signal::Kind::kKill, {idle, idle, idle})),
                    "step 2, Fake on 2 ranks: a rank got through"));
}

TEST(ProgramsOnProcesses, AKillExcusesNoOtherErrorAndNoCrash) {
  const auto after_a_kill = [](FakeScript::Body body) {
    return Judged(
        Signalled(Signal::Kind::kKill, {Sum(1), Fake(std::move(body))}));
  };
  EXPECT_TRUE(Finds(after_a_kill([](Communicator& comm) {
                      comm.Abort("a malformed record");
                      return comm.status();
                    }),
                    "no fault explains"));
  EXPECT_TRUE(Finds(after_a_kill([](Communicator&) {
                      raise(SIGKILL);
                      return absl::OkStatus();
                    }),
                    "world rank 0: died of signal 9"));
}

// Rank 0 ignores the program's timeout. Only continuing rank 1 would free it.
TEST(ProgramsOnProcesses, AWaitForAStoppedRankWithNoEndIsAHang) {
  const Step idle = Fake([](Communicator&) { return absl::OkStatus(); });
  const Step endless = Fake([](Communicator& comm) {
    return Barrier(comm, {.timeout = absl::InfiniteDuration()});
  });
  Tally tally;
  EXPECT_TRUE(
      Finds(RunOnProcesses(Signalled(Signal::Kind::kLongStop, {idle, endless}),
                           tally, absl::Milliseconds(500)),
            "a hang: ranks 0"));
}

}  // namespace
}  // namespace treecomm::model
