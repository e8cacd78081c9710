// Splits every tensor of a tree along its sequence dim, and joins it again.
//
//   absl::StatusOr<Dispatched> part = Dispatch(comm, batch, {.dim = 1});
//   Tree logits = Forward(part->local);
//   absl::StatusOr<Tree> whole = Undispatch(comm, logits, part->split);
//
// All tensors have the dim, and one length along it. Any length works, and a
// rank may get no rows. Other leaves pass through. treecomm.h describes the
// options that operations share; here, plain values do not hinder check=false.

#ifndef TREECOMM_CORE_OPS_SEQUENCE_H_
#define TREECOMM_CORE_OPS_SEQUENCE_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/core/ops/lists.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

enum class SequenceOrder : uint8_t { kBalanced, kZigzag, kInterleaved };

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
