// The exchanges around Ulysses attention: from some rows of all heads to all
// rows of some heads, and back.
//
//   absl::StatusOr<Tree> qkv = SeqToHeads(comm, Tree::Tuple({q, k, v}), split);
//   absl::StatusOr<Tree> rows = HeadsToSeq(comm, Attention(*qkv), split);
//
// Rows arrive in the order of the whole sequence, also from a zigzag split.
// SequenceSplit::Along serves tensors that have their rows along another dim.
// Leaves that are not tensors pass through. treecomm.h describes the options
// that operations share; here, plain values do not hinder check=false.

#ifndef TREECOMM_CORE_OPS_ULYSSES_H_
#define TREECOMM_CORE_OPS_ULYSSES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct SeqToHeadsOptions {
  int head_dim = 1;
  // Heads are dealt in groups, so that each query head lands with its KV head.
  // There is one for each head of the leaf with the fewest, unless this names
  // the count, as it must when Q and K go in separate calls.
  //
  // With at least as many groups as ranks, they are dealt by the balanced rule.
  //
  // With fewer, whose count divides the ranks, each goes to a run of ranks.
  // These all get the head of a leaf that has one in each group, unless it is
  // among `queries`. They share out other heads by the balanced rule.
  //
  // Otherwise the query heads are dealt by the balanced rule. A rank gets their
  // one KV head or, if they lie in several groups, a KV head for each query.
  std::optional<int64_t> groups = {};
  const Tree* out = nullptr;
  bool copy = false;
  bool check = true;
  Timeout timeout = {};
  // The subtrees that are queries, whose heads are never repeated. Nothing else
  // tells them from KV heads when both are equally many.
  std::vector<Path> queries = {};
  // Their count. Only KV heads in a call of their own need it, and only if
  // their groups are fewer than the ranks and do not divide them.
  std::optional<int64_t> query_heads = {};
};

absl::StatusOr<Tree> SeqToHeads(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const SeqToHeadsOptions& options = {},
                                CallSite site = {});

absl::StatusOr<Prepared> PrepareSeqToHeads(
    Communicator& comm, const Tree& tree, const SequenceSplit& split,
    const SeqToHeadsOptions& options = {}, CallSite site = {});

struct HeadsToSeqOptions {
  int head_dim = 1;
  // How many heads each rank has, in every leaf. Ranks normally tell each
  // other; with check=false and none given, all must have as many as this one.
  std::vector<int64_t> heads = {};
  const Tree* out = nullptr;
  bool copy = false;
  bool check = true;
  Timeout timeout = {};
};

// Joins heads in rank order. That inverts SeqToHeads for queries and attention
// output; KV heads that ranks shared come back repeated.
absl::StatusOr<Tree> HeadsToSeq(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const HeadsToSeqOptions& options = {},
                                CallSite site = {});

absl::StatusOr<Prepared> PrepareHeadsToSeq(
    Communicator& comm, const Tree& tree, const SequenceSplit& split,
    const HeadsToSeqOptions& options = {}, CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_ULYSSES_H_
