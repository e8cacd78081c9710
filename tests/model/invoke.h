// Makes one rank's part of a model's Call on a real communicator.
//
//   absl::StatusOr<std::vector<Tree>> results = Invoke(comm, call, trees);
//
// Every operation takes and gives a vector of trees here, as in Call::inputs
// and Expected, so that one test can go through all of them.

#ifndef TREECOMM_TESTS_MODEL_INVOKE_H_
#define TREECOMM_TESTS_MODEL_INVOKE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/model/call.h"

namespace treecomm::model {

// Each is passed on to the operations that have it.
struct InvokeOptions {
  const std::vector<Tree>* out = nullptr;
  bool copy = false;
  bool check = true;
  Timeout timeout = {};
};

// Whether the operation can run with `check` false.
constexpr bool CanSkipCheck(Op op) {
  return op == Op::kBroadcast || op == Op::kAllGather || IsReduction(op);
}

absl::StatusOr<std::vector<Tree>> Invoke(Communicator& comm, const Call& call,
                                         const std::vector<Tree>& trees,
                                         const InvokeOptions& options = {});

absl::StatusOr<Prepared> Prepare(Communicator& comm, const Call& call,
                                 const std::vector<Tree>& trees,
                                 const InvokeOptions& options = {});

// What Invoke would have given.
std::vector<Tree> ResultsOf(const Call& call, const Prepared& prepared);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_INVOKE_H_
