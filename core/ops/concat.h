// Joins each tensor of the ranks' trees along one dim, in rank order.
//
//   // f32[n,4] on each rank, with its own n, becomes f32[total,4] on all.
//   absl::StatusOr<Tree> all =
//       AllGatherConcat(comm, Tree::Dict({{"boxes", boxes}}));
//
// Leaves are matched by key. Dtypes and all other dims must match. 0-d tensors
// are stacked, and other leaves become a list.
//
// A rank with nothing passes null, for a leaf, a subtree or the tree, or a
// tensor of shape [0] and any dtype. It then adds no rows and no list entry.
// Where no rank has anything, the result is the first such tensor, or null.
// Keys are in the caller's order, or else in that of the first rank with some.
// treecomm.h describes the options that operations share.

#ifndef TREECOMM_CORE_OPS_CONCAT_H_
#define TREECOMM_CORE_OPS_CONCAT_H_

#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct ConcatOptions {
  // A negative one counts from each tensor's back. Unused for 0-d tensors.
  int dim = 0;
  const Tree* out = nullptr;
  bool copy = false;
  Timeout timeout = {};
};

absl::StatusOr<Tree> AllGatherConcat(Communicator& comm, const Tree& tree,
                                     const ConcatOptions& options = {},
                                     CallSite site = {});

absl::StatusOr<Prepared> PrepareAllGatherConcat(
    Communicator& comm, const Tree& tree, const ConcatOptions& options = {},
    CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_CONCAT_H_
