#include "treecomm/tests/programs/sweep.h"

#include <iostream>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gtest/gtest.h"

namespace treecomm::model {
namespace {

constexpr int kMaxFailures = 10;

int64_t seeds = 0;  // Unless the flag is given.
uint64_t first_seed = 0;

bool ParseFlag(std::string_view text) {
  if (absl::ConsumePrefix(&text, "--seeds=")) {
    return absl::SimpleAtoi(text, &seeds) && seeds > 0;
  }
  return absl::ConsumePrefix(&text, "--first_seed=") &&
         absl::SimpleAtoi(text, &first_seed);
}

}  // namespace

Tally Sweep(int64_t usual_seeds,
            absl::FunctionRef<absl::Status(uint64_t seed, Tally&)> run) {
  Tally tally;
  const int64_t count = seeds > 0 ? seeds : usual_seeds;
  int failures = 0;
  for (int64_t i = 0; i < count && failures < kMaxFailures; ++i) {
    const uint64_t seed = first_seed + i;
    const absl::Status status = run(seed, tally);
    ++tally["programs"];
    if (status.ok()) continue;
    ++failures;
    ADD_FAILURE() << "--seeds=1 --first_seed=" << seed << ": " << status;
  }
  std::cout << "From seed " << first_seed << ":\n";
  for (const auto& [what, times] : tally) {
    std::cout << "  " << what << ": " << times << "\n";
  }
  return tally;
}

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
