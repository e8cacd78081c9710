// Makes one rank's part of a model's Move on a real communicator.
//
//   absl::StatusOr<Tree> result = Invoke(comm, move, input, random);

#ifndef TREECOMM_TESTS_MODEL_INVOKE_MOVE_H_
#define TREECOMM_TESTS_MODEL_INVOKE_MOVE_H_

#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/model/invoke.h"
#include "treecomm/tests/model/move.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::model {

constexpr bool CanSkipCheck(MoveOp op) {
  return !StartsAtRoot(op) && op != MoveOp::kCollect;
}
constexpr bool CanPrepare(MoveOp op) {
  return op != MoveOp::kDispatch && op <= MoveOp::kReshard;
}

// A Tensor::Spec for each tensor, and null for other leaves.
Tree SpecsOf(const Value& value);

// If the move has a seed, `random` chooses the form of the layouts, in which
// ranks may differ. A split that comes back is compared with the model's.
absl::StatusOr<Tree> Invoke(Communicator& comm, const Move& move,
                            const Tree& tree, Random& random,
                            const InvokeOptions& options = {});

absl::StatusOr<Prepared> Prepare(Communicator& comm, const Move& move,
                                 const Tree& tree, Random& random,
                                 const InvokeOptions& options = {});

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_INVOKE_MOVE_H_
