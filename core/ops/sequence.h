// Splits every tensor of a tree along its sequence dim, and joins it again.
//
//   absl::StatusOr<Dispatched> part = Dispatch(comm, batch, {.dim = 1});
//   Tree logits = Forward(part->local);
//   absl::StatusOr<Tree> whole = Undispatch(comm, logits, part->split);
//
// All tensors have one length along their dim. Any length works, and a rank may
// get no rows. Other leaves, and 0-d tensors, pass through. treecomm.h
// describes the options that operations share; here, plain values do not hinder
// check=false.

#ifndef TREECOMM_CORE_OPS_SEQUENCE_H_
#define TREECOMM_CORE_OPS_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/core/ops/lists.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

// The sequence dim of each of some subtrees. One with none is left whole. The
// longest path wins, and the empty one is the whole tree. A tensor that no path
// reaches is an error, unless it is 0-d.
using SubtreeDims = std::vector<std::pair<Path, std::optional<int>>>;

struct DispatchOptions {
  int dim = 0;
  SequenceOrder order = SequenceOrder::kBalanced;
  // In place of `dim` and `order`. The tensors must have its length.
  std::optional<SequenceSplit> split = {};
  // For Scatter. Dispatch refuses any other value.
  int root = 0;
  const Tree* out = nullptr;
  bool copy = false;
  // For Dispatch. Scatter refuses false.
  bool check = true;
  Timeout timeout = {};
  // Lists::kRows cannot have an `out`.
  Lists lists = Lists::kTree;
  // In place of `dim`, or of the split's. The split that is returned has the
  // dim of the first tensor that is split, with keys in sorted order.
  SubtreeDims subtree_dims = {};
  // If not empty, `order` applies within each of these packed documents. They
  // are as in SequenceSplit::OfDocuments, and cannot go with `split`.
  std::vector<int64_t> documents = {};
};

struct Dispatched {
  Tree local;
  SequenceSplit split;
};

// Every rank holds the whole, and keeps its part. No payload moves; keys,
// dtypes and shapes are checked across ranks.
absl::StatusOr<Dispatched> Dispatch(Communicator& comm, const Tree& tree,
                                    const DispatchOptions& options = {},
                                    CallSite site = {});

// The same parts, when only the root holds the whole. What other ranks pass is
// ignored, and plain values travel to them.
absl::StatusOr<Dispatched> Scatter(Communicator& comm, const Tree& tree = {},
                                   const DispatchOptions& options = {},
                                   CallSite site = {});

absl::StatusOr<Prepared> PrepareScatter(Communicator& comm, const Tree& tree,
                                        const DispatchOptions& options = {},
                                        CallSite site = {});

struct UndispatchOptions {
  const Tree* out = nullptr;
  bool copy = false;
  bool check = true;
  Timeout timeout = {};
  // Lists::kRows cannot have an `out`, nor skip the check.
  Lists lists = Lists::kTree;
  // In place of the split's dim. A tensor that is left whole stays on its rank.
  SubtreeDims subtree_dims = {};
};

// The whole on every rank, for any tree whose lengths fit `split`.
absl::StatusOr<Tree> Undispatch(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const UndispatchOptions& options = {},
                                CallSite site = {});

absl::StatusOr<Prepared> PrepareUndispatch(
    Communicator& comm, const Tree& tree, const SequenceSplit& split,
    const UndispatchOptions& options = {}, CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_SEQUENCE_H_
