// Joins each tensor of the ranks' trees along one dim, in rank order.
//
//   // f32[n,4] on each rank, with its own n, becomes f32[total,4] on all.
//   absl::StatusOr<Tree> all =
//       AllGatherConcat(comm, Tree::Dict({{"boxes", boxes}}));
//
// Leaves are matched by key. Dtypes must match, and without `pad` all other
// dims. 0-d tensors are stacked, and other leaves become a list.
//
// A rank with nothing passes null, for a leaf, a subtree or the tree, or a
// tensor of shape [0] and any dtype. It then adds no rows and no list entry.
// Where no rank has anything, the result is the first such tensor, or null.
// Keys are in the caller's order, or else in that of the first rank with some.
// treecomm.h describes the options that operations share.

#ifndef TREECOMM_CORE_OPS_CONCAT_H_
#define TREECOMM_CORE_OPS_CONCAT_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "treecomm/core/ops/lists.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

enum class ConcatOrder : uint8_t {
  kByRank,
  // Row i of the result is from rank i mod size. This undoes the dealing of a
  // DistributedSampler.
  kInterleaved,
};

struct ConcatOptions {
  // A negative one counts from each tensor's back. Unused for 0-d tensors.
  int dim = 0;
  const Tree* out = nullptr;
  bool copy = false;
  Timeout timeout = {};
  Lists lists = Lists::kTree;
  ConcatOrder order = ConcatOrder::kByRank;
  // Keeps only so many rows, which drops a sampler's padding. The others do not
  // travel. It does not cut what is stacked, nor a list made of plain values.
  std::optional<int64_t> length = {};
  // Lets the other dims differ, and fills them out at their end. It is a
  // number, or a tree of numbers that is a prefix of the input. No padding
  // travels.
  std::optional<Tree> pad = {};
};

absl::StatusOr<Tree> AllGatherConcat(Communicator& comm, const Tree& tree,
                                     const ConcatOptions& options = {},
                                     CallSite site = {});

absl::StatusOr<Prepared> PrepareAllGatherConcat(
    Communicator& comm, const Tree& tree, const ConcatOptions& options = {},
    CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_CONCAT_H_
