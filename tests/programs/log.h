// What the ranks of a Program came to, and the checks that need all of them.

#ifndef TREECOMM_TESTS_PROGRAMS_LOG_H_
#define TREECOMM_TESTS_PROGRAMS_LOG_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "treecomm/tests/model/value.h"
#include "treecomm/tests/programs/program.h"

namespace treecomm::model {

// How often each thing happened: a rank's call, its right result of each
// operation, each kind of fault, and each code of error.
using Tally = std::map<std::string, int64_t>;

// Of one step.
struct Record {
  size_t entered = 0;  // The ranks that made its call.
  // The rest leaves out the ranks that a fault reached.
  std::set<absl::StatusCode> codes;
  std::map<int, Value> results;  // By rank, if the script has a joint promise.
  int64_t bytes_received = 0;
};

struct Log {
  // Keeps the first that is an error.
  void NoteFinding(int world_rank, const absl::Status& found);

  Tally& tally;
  std::map<size_t, Record> records = {};  // By step.
  absl::Status finding = {};              // Of a bug.
  absl::Status first_failure = {};        // That closed a communicator.
};

// The log's finding, or else what is wrong between its ranks. `harmed` says
// whether any fault happened that can fail a call.
absl::Status Verdict(const Program& program, const Log& log, bool harmed);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_LOG_H_
