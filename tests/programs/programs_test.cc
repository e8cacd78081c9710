// Random programs against the model. Beside GoogleTest's, the flags are:
//
//   --seeds=N       How many programs; 1,000 by default.
//   --first_seed=N  With --seeds=1, repeats the seed that a failure names.

#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gtest/gtest.h"
#include "treecomm/tests/programs/program.h"
#include "treecomm/tests/programs/run.h"

namespace treecomm::model {
namespace {

constexpr uint64_t kUsualSeeds = 1000;
constexpr int kMaxFailures = 10;

uint64_t seeds = kUsualSeeds;
uint64_t first_seed = 0;

TEST(RandomPrograms, MatchTheModel) {
  Tally tally;
  uint64_t count = 0;
  for (int failures = 0; count < seeds && failures < kMaxFailures; ++count) {
    const uint64_t seed = first_seed + count;
    const absl::Status status = model::Run(RandomProgram(seed), tally);
    if (status.ok()) continue;
    ++failures;
    ADD_FAILURE() << "--seeds=1 --first_seed=" << seed << ": " << status;
  }
  std::cout << "Ran " << count << " programs from seed " << first_seed << ".\n";
  for (const auto& [what, times] : tally) {
    std::cout << "  " << what << ": " << times << "\n";
  }
  if (count < kUsualSeeds) return;
  for (int operation = 0; operation < kNumOperations; ++operation) {
    EXPECT_TRUE(tally.contains(TraitsOf(operation).name)) << operation;
  }
  for (const char* what :
       {"Barrier", "Split", "Send and Recv", "prepared", "unchecked",
        "fault: delay", "fault: kill", "fault: failed call",
        "fault: failed allocation", "failure: ABORTED",
        "failure: DEADLINE_EXCEEDED", "mistake: FAILED_PRECONDITION"}) {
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
  return model::Run(program, tally);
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

bool ParseFlag(std::string_view text) {
  if (absl::ConsumePrefix(&text, "--seeds=")) {
    return absl::SimpleAtoi(text, &seeds) && seeds > 0;
  }
  return absl::ConsumePrefix(&text, "--first_seed=") &&
         absl::SimpleAtoi(text, &first_seed);
}

}  // namespace
}  // namespace treecomm::model

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (int i = 1; i < argc; ++i) {
    if (treecomm::model::ParseFlag(argv[i])) continue;
    std::cerr << "Bad argument " << argv[i]
              << ". The flags are --seeds=N, --first_seed=N and --gtest_*.\n";
    return 2;
  }
  return RUN_ALL_TESTS();
}
