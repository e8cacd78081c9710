// Runs a Program on real processes over shared memory, which it kills and stops
// as the program says, and judges it by the model.
//
//   absl::Status status =
//       RunOnProcesses(RandomProgramForProcesses(seed), tally);
//
// The seed decides the calls and the signals, but the system decides how far
// each rank has come by then. So a failure may take some tries to repeat.

#ifndef TREECOMM_TESTS_PROGRAMS_ON_PROCESSES_H_
#define TREECOMM_TESTS_PROGRAMS_ON_PROCESSES_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "treecomm/tests/programs/log.h"
#include "treecomm/tests/programs/program.h"

namespace treecomm::model {

// OK if neither PlayRank nor Verdict finds anything, no rank crashes, and all
// end within `limit`. That is far below the default timeout, so survivors must
// notice a kill by themselves; and they must end while a long stop lasts.
//
// It forks, so the caller has no other thread.
absl::Status RunOnProcesses(const Program& program, Tally& tally,
                            absl::Duration limit = absl::Minutes(1));

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_ON_PROCESSES_H_
