// Combines the trees of all ranks, leaf by leaf.
//
//   absl::StatusOr<Tree> metrics = AllReduce(
//       comm, Tree::Dict({{"loss", loss}, {"tokens", tokens}}),
//       {.op = ReduceOp::kMean,
//        .subtree_ops = {{{"tokens"}, ReduceOp::kSum}}});
//
// Leaves are matched by key, and the result has the caller's key order. Plain
// numbers reduce like 0-d tensors and stay plain, unless another rank has a 0-d
// tensor there. An int with a double gives a double. Strings, bytes and nulls
// must be equal. Every rank gets the same bits. treecomm.h describes the
// options that operations share.

#ifndef TREECOMM_CORE_OPS_REDUCE_H_
#define TREECOMM_CORE_OPS_REDUCE_H_

#include "absl/status/statusor.h"
#include "treecomm/core/ops/reduce_options.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

absl::StatusOr<Tree> AllReduce(Communicator& comm, const Tree& tree,
                               const ReduceOptions& options = {},
                               CallSite site = {});

// The same on the root. Other ranks get null, and their `out` is ignored.
absl::StatusOr<Tree> Reduce(Communicator& comm, const Tree& tree,
                            const ReduceOptions& options = {},
                            CallSite site = {});

absl::StatusOr<Prepared> PrepareAllReduce(Communicator& comm, const Tree& tree,
                                          const ReduceOptions& options = {},
                                          CallSite site = {});

absl::StatusOr<Prepared> PrepareReduce(Communicator& comm, const Tree& tree,
                                       const ReduceOptions& options = {},
                                       CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_REDUCE_H_
