// Runs an operator on sharded arguments.
//
//   Tree args = Tree::Tuple({Tree::List({x, w}), Tree::Dict({{"bias", b}})});
//   absl::StatusOr<Tree> y = CallSharded(comm, args, layouts_of_args, matmul);
//
// `args` is any tree; by convention a list of the positional arguments and a
// dict of the keyword ones. Those whose layout differs from the wanted one are
// resharded, all in one exchange, and the rest pass through, as in Reshard.

#ifndef TREECOMM_CORE_OPS_CALL_SHARDED_H_
#define TREECOMM_CORE_OPS_CALL_SHARDED_H_

#include <functional>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/layouts.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct ShardedOperator {
  // The output's keys and dtypes, and which tensors are 0-d: Tensor::Spec
  // serves.
  Tree output_schema;
  Layout output_layout;
  // The layouts that the arguments must have for that output. Its error reaches
  // every rank.
  std::function<absl::StatusOr<Layouts>(const Layout& output_layout)> wanted;
  // Called on the ranks of the output's mesh, after the exchange has returned.
  // Its result, or its error, is that rank's alone.
  std::function<absl::StatusOr<Tree>(const Tree& args)> local;
};

struct CallShardedOptions {
  // As for Reshard.
  const Tree* global = nullptr;
  bool check = true;
  Timeout timeout = {};
};

// Ranks outside the output's mesh get placeholders from its schema: shape [0]
// or a 0-d zero of the right dtype, and null for what is not a tensor.
absl::StatusOr<Tree> CallSharded(Communicator& comm, const Tree& args,
                                 const Layouts& layouts,
                                 const ShardedOperator& op,
                                 const CallShardedOptions& options = {},
                                 CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_CALL_SHARDED_H_
