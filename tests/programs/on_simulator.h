// Runs a Program on the seeded simulator, and judges it by the model.
//
//   absl::Status status = RunOnSimulator(RandomProgram(seed), tally);

#ifndef TREECOMM_TESTS_PROGRAMS_ON_SIMULATOR_H_
#define TREECOMM_TESTS_PROGRAMS_ON_SIMULATOR_H_

#include "absl/status/status.h"
#include "treecomm/tests/programs/log.h"
#include "treecomm/tests/programs/program.h"

namespace treecomm::model {

// OK if neither PlayRank nor Verdict finds anything, and no memory of a device
// outlived the run. No fault explains a hang.
absl::Status RunOnSimulator(const Program& program, Tally& tally);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_ON_SIMULATOR_H_
