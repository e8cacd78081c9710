// Random programs on the simulator, against the model. sweep.h has the flags.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/programs/on_simulator.h"
#include "treecomm/tests/programs/program.h"
#include "treecomm/tests/programs/sweep.h"
#include "treecomm/tests/programs/test_util.h"

namespace treecomm::model {
namespace {

TEST(RandomPrograms, MatchTheModel) {
  constexpr int64_t kUsualSeeds = 1000;
  const Tally tally = Sweep(kUsualSeeds, [](uint64_t seed, Tally& counts) {
    return RunOnSimulator(RandomProgram(seed), counts);
  });
  if (tally.at("programs") < kUsualSeeds) return;
  for (int operation = 0; operation < kNumOperations; ++operation) {
    EXPECT_TRUE(tally.contains(TraitsOf(operation).name)) << operation;
  }
  for (const char* what :
       {"Barrier", "Split", "Duplicate", "submitted beside another",
        "poll: done", "poll: not done", "Send and Recv", "prepared",
        "unchecked", "fault: delay", "fault: kill", "fault: failed call",
        "fault: failed allocation", "failure: ABORTED",
        "failure: DEADLINE_EXCEEDED", "mistake: FAILED_PRECONDITION",
        "mistake that makes a good call", "calls: asynchronous transfers",
        "transfer that a fault ended"}) {
    EXPECT_TRUE(tally.contains(what)) << what;
  }
}

// Rank 1 makes another call than the model is told of.
absl::Status RunWithAStowaway(Op op, const Value& value) {
  Program program = {.groups = {{0, 1}}, .options = {.seed = 0}};
  const auto one = [](int) { return Value(1); };
  program.steps.push_back(
      {.script = ScriptOf(WithInputs({.op = Op::kAllReduce}, 2, one)),
       .odd_rank = 1,
       .odd_script =
           ScriptOf(WithInputs({.op = op}, 2, [&](int) { return value; }))});
  Tally tally;
  return RunOnSimulator(program, tally);
}

TEST(RandomPrograms, AreJudged) {
  EXPECT_EQ(RunWithAStowaway(Op::kAllReduce, 1), absl::OkStatus());
  EXPECT_TRUE(absl::StrContains(RunWithAStowaway(Op::kAllReduce, 5).message(),
                                "is 6 "));
  EXPECT_TRUE(absl::StrContains(RunWithAStowaway(Op::kAllGather, 1).message(),
                                "no fault explains"));
  EXPECT_TRUE(absl::StrContains(RunWithAStowaway(Op::kSendRecv, 1).message(),
                                "no fault explains"));
}

// Ranks 0 and 1 take `step`, and rank 2 is killed in a group of its own.
absl::Status RunBesideAKill(Step step, std::vector<Fault> faults = {}) {
  faults.push_back({Fault::Kind::kKill, 2, 6});
  Program program = {
      .groups = {{0, 1, 2}, {0, 1}, {2}},
      .options = {.audit = false, .seed = 0, .faults = std::move(faults)}};
  program.steps.push_back({.kind = Step::Kind::kSplit,
                           .choices = {{0, 0, 1}, {0, 0, 1}, {1, 0, 2}}});
  step.group = 1;
  program.steps.insert(program.steps.end(), 8, step);
  program.steps.insert(
      program.steps.end(), 8,
      {.group = 2, .script = ScriptOf(Call{.inputs = {{Value(1)}}})});
  Tally tally;
  absl::Status status = RunOnSimulator(program, tally);
  EXPECT_EQ(tally["fault: kill"], 1);
  return status;
}

TEST(RandomPrograms, AFaultExcusesNoHangAndNoBrokenContract) {
  Step step = {.script = ScriptOf(Both({.op = Op::kAllReduce}, F32({2})))};
  EXPECT_EQ(RunBesideAKill(step), absl::OkStatus());
  EXPECT_TRUE(Finds(
      RunBesideAKill(step, {{Fault::Kind::kDelay, 1, 6, absl::Minutes(11)}}),
      "time ran out"));
  step.odd_rank = 1;
  step.odd_script = ScriptOf(Both({.op = Op::kSendRecv}, F32({2})));
  EXPECT_TRUE(Finds(RunBesideAKill(step), "deadlock, in a cycle"));
  step.odd_script = ScriptOf(Both({.op = Op::kAllReduce}, F32({64})));
  step.mode.check = false;
  EXPECT_TRUE(Finds(RunBesideAKill(step), "contract is broken"));
}

absl::Status RunOnTwo(const Step& step) {
  Tally tally;
  return RunOnSimulator(
      {.groups = {{0, 1}}, .steps = {step}, .options = {.seed = 0}}, tally);
}

TEST(RandomPrograms, AMistakeWithinOneOperationIsJudged) {
  const Call gather = Both({.op = Op::kGather}, 1);
  const Call sum = Both({.op = Op::kAllReduce}, F32({2}));
  const Step good = MistakeOf(gather, Both(gather, 5), 1);
  const Step roots =
      MistakeOf(gather, Both({.op = Op::kGather, .root = 1}, 1), 1);
  const Step shapes = MistakeOf(sum, Both(sum, F32({3})), 1);
  // Each passes, and fails once rank 1 makes another call than the model
  // thinks.
  const auto with = [](Step step, std::shared_ptr<const Script> odd_script) {
    EXPECT_EQ(RunOnTwo(step), absl::OkStatus());
    step.odd_script = std::move(odd_script);
    return RunOnTwo(step);
  };
  EXPECT_TRUE(Finds(with(good, ScriptOf(Both(gather, 7))), "is 7 "));
  EXPECT_TRUE(Finds(with(good, roots.odd_script), "results, got FAILED_PRE"));
  EXPECT_TRUE(Finds(with(roots, roots.script), "expected a mismatch, got OK"));
  EXPECT_TRUE(
      Finds(with(shapes, shapes.script), "expected a mismatch, got OK"));
}

// Keeps memory that is in no tree, as a leak of staging would.
class HoardingScript final : public Script {
 public:
  HoardingScript() : Script({.name = "Hoard"}) {}

  Role RoleOf(int) const override { return {.chooses_memory = false}; }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>&, Random&,
      const InvokeOptions&) const override {
    if (comm.rank() == 1) {
      TC_ASSIGN_OR_RETURN(hoard_, comm.device().Allocate(100));
    }
    return std::vector<Tree>();
  }

 private:
  mutable Buffer hoard_;
};

TEST(RandomPrograms, ALeakOutsideAnyTreeIsFound) {
  EXPECT_TRUE(Finds(RunOnTwo({.script = std::make_shared<HoardingScript>()}),
                    "world rank 1 leaked 100 bytes"));
}

}  // namespace
}  // namespace treecomm::model
