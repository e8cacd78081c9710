// Runs the conformance suite on the World that was linked in. Every process of
// a job takes the same flags. Beside GoogleTest's they are:
//
//   --seeds=N       Random calls of each kind; 12 by default.
//   --first_seed=N  With --seeds=1, repeats the seed that a failure names.
//   --case=TEXT     Only the cases whose Group.Name contains this.
//   --timeout=30s   How long a rank waits for the others.
//
// TREECOMM_TEST_SEEDS in the environment changes the default of --seeds.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/backends/world.h"
#include "treecomm/tests/conformance/harness.h"

namespace treecomm::model {
namespace {

constexpr int kRankCounts[] = {1, 2, 3, 4, 7, 8};

struct Flags {
  uint32_t seeds = 12;
  uint32_t first_seed = 0;
  std::string only_case;
  absl::Duration timeout = absl::Seconds(30);
};

bool ParseFlag(std::string_view text, Flags& flags) {
  if (absl::ConsumePrefix(&text, "--seeds=")) {
    return absl::SimpleAtoi(text, &flags.seeds) && flags.seeds > 0;
  }
  if (absl::ConsumePrefix(&text, "--first_seed=")) {
    return absl::SimpleAtoi(text, &flags.first_seed);
  }
  if (absl::ConsumePrefix(&text, "--case=")) {
    flags.only_case = text;
    return true;
  }
  return absl::ConsumePrefix(&text, "--timeout=") &&
         absl::ParseDuration(text, &flags.timeout);
}

std::string FullName(const Case& one) {
  return absl::StrCat(one.group, ".", one.name);
}

void Report(CallSite site, const std::string& message) {
  ADD_FAILURE_AT(site.file(), site.line()) << message;
}

// Cases that run one after another on one communicator.
class Batch : public testing::Test {
 public:
  Batch(World& world, const Flags& flags, int ranks, std::vector<Case> cases)
      : world_(world), flags_(flags), ranks_(ranks), cases_(std::move(cases)) {}

  void TestBody() override {
    const absl::Status status = world_.Run(
        [this](Communicator& comm) { return RunCases(comm); },
        {.ranks = ranks_,
         .communicator = {.timeout = flags_.timeout,
                          .staging_bytes = cases_[0].options.staging_bytes}});
    EXPECT_TRUE(status.ok()) << status;
  }

 private:
  absl::Status RunCases(Communicator& comm) const {
    if (comm.size() != ranks_) {
      return absl::InternalError(
          absl::StrCat("asked for ", ranks_, " ranks, got ", comm.size()));
    }
    std::vector<uint64_t> seeds;
    for (uint64_t i = 0; i < flags_.seeds; ++i) {
      seeds.push_back(flags_.first_seed + i);
    }
    for (const Case& one : cases_) {
      Rank me(comm, {FullName(one), seeds, Report});
      one.function(me);
      if (one.options.closes) continue;
      if (const absl::Status status = comm.Synchronize(); !status.ok()) {
        return absl::InternalError(absl::StrCat(
            FullName(one), " closed the communicator: ", status.message()));
      }
    }
    return absl::OkStatus();
  }

  World& world_;
  const Flags& flags_;
  int ranks_;
  std::vector<Case> cases_;
};

// Returns the rank counts that the world cannot give.
std::set<int> RegisterBatches(World& world, const Flags& flags) {
  std::set<int> not_run;
  for (const int ranks : kRankCounts) {
    std::map<std::pair<std::string, std::string>, std::vector<Case>> batches;
    for (const Case& one : Cases()) {
      const CaseOptions& options = one.options;
      if (ranks < options.min_ranks || ranks > options.max_ranks ||
          !absl::StrContains(FullName(one), flags.only_case)) {
        continue;
      }
      if (ranks > world.max_ranks()) {
        not_run.insert(ranks);
        continue;
      }
      std::string name =
          absl::StrCat(options.closes ? one.name : "", "On", ranks);
      if (options.staging_bytes != CaseOptions().staging_bytes) {
        absl::StrAppend(&name, "Staging", options.staging_bytes);
      }
      batches[{std::string(one.group), name}].push_back(one);
    }
    for (const auto& batch : batches) {
      const std::vector<Case>& cases = batch.second;
      testing::RegisterTest(batch.first.first.c_str(),
                            batch.first.second.c_str(), nullptr, nullptr,
                            cases[0].site.file(), cases[0].site.line(),
                            [&world, &flags, ranks, cases] {
                              return new Batch(world, flags, ranks, cases);
                            });
    }
  }
  return not_run;
}

int Main(std::vector<std::string> arguments) {
  if (const char* seeds = std::getenv("TREECOMM_TEST_SEEDS")) {
    arguments.insert(arguments.begin(), absl::StrCat("--seeds=", seeds));
  }
  Flags flags;
  for (const std::string& argument : arguments) {
    if (ParseFlag(argument, flags)) continue;
    std::cerr << "Bad argument " << argument << ". The flags are --seeds=N, "
              << "--first_seed=N, --case=TEXT, --timeout=30s and --gtest_*.\n";
    return 2;
  }
  const absl::StatusOr<std::unique_ptr<World>> opened = OpenWorld();
  if (!opened.ok()) {
    std::cerr << "The backend cannot run: " << opened.status() << "\n";
    return 1;
  }
  World& world = **opened;
  const std::set<int> not_run = RegisterBatches(world, flags);
  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  if (tests.total_test_count() == 0) {
    std::cerr << "No case that can run here matches --case=" << flags.only_case
              << "\n";
    return 1;
  }
  const int result = RUN_ALL_TESTS();
  if (world.has_rank_zero() && !not_run.empty()) {
    std::cout << "Rank counts not run: " << absl::StrJoin(not_run, ", ")
              << ". The " << world.backend() << " backend has at most "
              << world.max_ranks() << " here.\n";
  }
  return result;
}

}  // namespace
}  // namespace treecomm::model

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return treecomm::model::Main({argv + 1, argv + argc});
}
