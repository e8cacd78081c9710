// Seeded random programs: calls of every operation on communicators that are
// split from each other, with mistakes of the ranks and faults of the machine.
//
//   Program program = RandomProgram(seed);
//
// Each rank takes the steps of its groups in the program's order, so a program
// cannot deadlock unless something fails.

#ifndef TREECOMM_TESTS_PROGRAMS_PROGRAM_H_
#define TREECOMM_TESTS_PROGRAMS_PROGRAM_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "treecomm/sim/options.h"
#include "treecomm/tests/model/script.h"
#include "treecomm/tests/model/trial.h"

namespace treecomm::model {

struct Step {
  enum class Kind {
    kCall,  // Or its preparation.
    kRun,   // Of what step `prepared_at` prepared, with the inputs of `script`.
    kSplit,
    // Rank `odd_rank` follows `odd_script`. All must end alike, and as
    // `must_mismatch` and `joint_script` say where the model can tell.
    kMistake,
  };

  // A rank's part in a split.
  struct Choice {
    std::optional<int64_t> color;
    int64_t key = 0;
    int group = -1;  // The one that it should get.
  };

  Kind kind = Kind::kCall;
  int group = 0;
  std::shared_ptr<const Script> script = {};
  Mode mode = {};  // What the ranks share of it.
  // Whether no rank can get through it until all have come to it.
  bool needs_all = false;
  int prepared_at = -1;
  std::vector<Choice> choices = {};
  bool duplicates = false;  // Whether the split is a Duplicate.
  int odd_rank = -1;
  std::shared_ptr<const Script> odd_script = {};
  bool must_mismatch = false;
  // Set if the ranks' calls make a good one together. Then all get its results,
  // unless an `out` that was made for their own script does not fit them.
  std::shared_ptr<const Script> joint_script = {};
};

// The step in which `odd_rank` takes its part in `odd`, a collective, and the
// other ranks theirs in `usual`.
Step MistakeOf(const Call& usual, const Call& odd, int odd_rank);

// What befalls a real process, `delay` after it starts its call of a step.
struct Signal {
  enum class Kind {
    kKill,
    kStop,  // For `pause`.
    // Until the timeout has passed and the other ranks have ended.
    kLongStop,
  };

  Kind kind = Kind::kKill;
  size_t step = 0;
  absl::Duration delay = {};
  absl::Duration pause = {};
};

struct Program {
  // The world ranks of each communicator, in its order. The first has them all.
  std::vector<std::vector<int>> groups;
  std::vector<Step> steps;
  // Real processes take only the seed and the communicator's options from it.
  SimOptions options;
  std::map<int, Signal> signals = {};  // By world rank.
  // Whether a delay can pass the timeout.
  bool impatient = false;
  // Whether a rank returns at its first error, or goes on with what is left.
  bool gives_up = false;
  // Whether a rank may submit a call, and take further steps before it waits.
  bool overlaps = false;
};

Program RandomProgram(uint64_t seed);
// With signals in place of the simulator's faults, at least two ranks, and at
// times more data than a ring of shared memory holds.
Program RandomProgramForProcesses(uint64_t seed);

// "step 3, prepared AllReduce on 4 ranks"
std::string NameOf(const Program& program, size_t index);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_PROGRAM_H_
