// Runs a test's programs seed by seed, and defines its main(). Beside
// GoogleTest's, the flags are:
//
//   --seeds=N       How many programs.
//   --first_seed=N  With --seeds=1, repeats the seed that a failure names.

#ifndef TREECOMM_TESTS_PROGRAMS_SWEEP_H_
#define TREECOMM_TESTS_PROGRAMS_SWEEP_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "treecomm/tests/programs/log.h"

namespace treecomm::model {

// Calls `run` for each seed: `usual_seeds` of them, unless the flag is given.
// Each error fails the test, and the tenth ends the sweep. Prints the tally,
// which counts the "programs" too.
Tally Sweep(int64_t usual_seeds,
            absl::FunctionRef<absl::Status(uint64_t seed, Tally&)> run);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_SWEEP_H_
