// Runs a Program on the seeded simulator, and judges it by the model.
//
//   absl::Status status = Run(RandomProgram(seed), tally);

#ifndef TREECOMM_TESTS_PROGRAMS_RUN_H_
#define TREECOMM_TESTS_PROGRAMS_RUN_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "treecomm/tests/programs/program.h"

namespace treecomm::model {

// How often each thing happened: a rank's right result of each operation, each
// kind of fault, and each code of error.
using Tally = std::map<std::string, int64_t>;

// OK if every call gave the right results, or an error that a mistake or a
// fault explains; if no input was written; and if no tensor, and no other
// memory of a device, outlived the run. No fault explains a hang.
absl::Status Run(const Program& program, Tally& tally);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_RUN_H_
