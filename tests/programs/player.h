// One rank's way through a Program, on any backend. It compares each of its
// calls with the model.

#ifndef TREECOMM_TESTS_PROGRAMS_PLAYER_H_
#define TREECOMM_TESTS_PROGRAMS_PLAYER_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/programs/log.h"
#include "treecomm/tests/programs/program.h"

namespace treecomm::model {

// What differs between a simulated rank and a real process.
class Stage {
 public:
  virtual ~Stage() = default;

  // Whether the program's faults can lead to this error.
  virtual bool CanComeOfAFault(const absl::Status& error) const = 0;

  // Makes the rank's call of step `index`. Any of its threads may come here.
  virtual void Call(size_t /*index*/, absl::FunctionRef<void()> call) {
    call();
  }

  // Follows each change to the log, for a rank that may die at any moment.
  virtual void Save(Log&) {}
};

// Takes the rank's steps, and then destroys `world`. The log gets a finding
// unless every call gave the right results, or an error that a mistake or a
// fault explains; no input was written; and no tensor outlived the run.
void PlayRank(const Program& program, Communicator& world, Stage& stage,
              Log& log);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_PLAYER_H_
