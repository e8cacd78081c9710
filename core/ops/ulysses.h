// The exchanges around Ulysses attention: from some rows of all heads to all
// rows of some heads, and back.
//
//   absl::StatusOr<Tree> qkv = SeqToHeads(comm, Tree::Tuple({q, k, v}), split);
//   absl::StatusOr<Tree> rows = HeadsToSeq(comm, Attention(*qkv), split);
//
// Rows arrive in the order of the whole sequence, also from a zigzag split.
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
  // With fewer, their count must divide the ranks. Each then goes to a run of
  // ranks, which all get the head of a leaf that has one in each group, and
  // share out those of other leaves by the balanced rule.
  std::optional<int64_t> groups = {};
  const Tree* out = nullptr;
  bool copy = false;
  bool check = true;
  Timeout timeout = {};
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
