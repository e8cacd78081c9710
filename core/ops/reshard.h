// Moves every tensor of a tree from one layout to another, in one exchange.
//
//   absl::StatusOr<Tree> served = Reshard(
//       comm, weights, Layout(trainers, {Shard{0}}), Layout(servers,
//       {Shard{1}}));
//
// Meshes may be equal, overlap or be disjoint. Every rank of the communicator
// calls, and ranks must arrive at the same layouts. A rank receives only what
// it lacks, and replicas share the sending.
//
// A rank outside a leaf's source mesh passes null, for it or for any subtree
// above it, or a placeholder. A rank outside its destination mesh gets a
// placeholder: shape [0] of the leaf's dtype, or a 0-d zero for a 0-d leaf.
//
// A leaf that is already in place is returned as it is, strided or not. So is
// one that is not a tensor, or lacks a layout on either side: it stays on its
// rank, and is null where that rank passed null. treecomm.h describes the
// options that operations share; here, plain values do not hinder check=false.

#ifndef TREECOMM_CORE_OPS_RESHARD_H_
#define TREECOMM_CORE_OPS_RESHARD_H_

#include <optional>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/layouts.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct ReshardOptions {
  // The whole tree, with a Tensor::Spec of each tensor's global shape. Without
  // it, global shapes are worked out from the local ones, which every rank then
  // sees.
  const Tree* global = nullptr;
  const Tree* out = nullptr;
  bool copy = false;
  // If false, `global` is needed.
  bool check = true;
  Timeout timeout = {};
  // For a Partial sum or mean over the whole communicator. By default, the
  // backend adds only large sums into shards. kAnyOrder lets it add any, and
  // kFastHalves those of f16 and bf16 too. All else is in the mesh's order.
  Summation summation = Summation::kDefault;
};

absl::StatusOr<Tree> Reshard(Communicator& comm, const Tree& tree,
                             const Layouts& src, const Layouts& dst,
                             const ReshardOptions& options = {},
                             CallSite site = {});

absl::StatusOr<Prepared> PrepareReshard(Communicator& comm, const Tree& tree,
                                        const Layouts& src, const Layouts& dst,
                                        const ReshardOptions& options = {},
                                        CallSite site = {});

struct DistributeOptions {
  int root = 0;
  const Tree* out = nullptr;
  bool copy = false;
  Timeout timeout = {};
};

// From the root's full tree. What other ranks pass is ignored. Plain values,
// and tensors with no layout, go to every rank whole.
absl::StatusOr<Tree> Distribute(Communicator& comm, const Tree& tree,
                                const Layouts& dst,
                                const DistributeOptions& options = {},
                                CallSite site = {});

struct CollectOptions {
  // If set, other ranks get null, and their `out` is ignored.
  std::optional<int> root = {};
  const Tree* global = nullptr;  // As for Reshard.
  const Tree* out = nullptr;
  bool copy = false;
  Timeout timeout = {};
};

// To the full tree.
absl::StatusOr<Tree> Collect(Communicator& comm, const Tree& tree,
                             const Layouts& src,
                             const CollectOptions& options = {},
                             CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_RESHARD_H_
