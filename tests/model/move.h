// The reference model of sequences and resharding. It starts from the global
// tensors, and cuts out of them what each rank passes and should get.
//
//   Outcome outcome = Play({.op = MoveOp::kDispatch, .ranks = 4, .whole = x});

#ifndef TREECOMM_TESTS_MODEL_MOVE_H_
#define TREECOMM_TESTS_MODEL_MOVE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "treecomm/core/layout/layout.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

enum class MoveOp {
  kDispatch,
  kScatter,
  kUndispatch,
  kSeqToHeads,
  kHeadsToSeq,
  kReshard,
  kDistribute,
  kCollect,
  kCallSharded,  // With a local function that returns its arguments.
};

inline constexpr MoveOp kSequenceOps[] = {
    MoveOp::kDispatch, MoveOp::kScatter, MoveOp::kUndispatch,
    MoveOp::kSeqToHeads, MoveOp::kHeadsToSeq};
inline constexpr int kNumMoveOps = 9;

// The name of its function.
std::string OpName(MoveOp op);

constexpr bool HasLayouts(MoveOp op) { return op >= MoveOp::kReshard; }
// Whether a leaf that is already in place is returned as it is.
constexpr bool KeepsStrides(MoveOp op) {
  return op == MoveOp::kReshard || op == MoveOp::kCallSharded;
}
// Whether the root's input alone is read.
constexpr bool StartsAtRoot(MoveOp op) {
  return op == MoveOp::kScatter || op == MoveOp::kDistribute;
}

using LayoutsByPath = std::map<Path, Layout>;

struct Move {
  MoveOp op = MoveOp::kReshard;
  int ranks = 1;
  // Play gives a tensor with a Partial on either side small whole numbers
  // instead, which add up exactly in any order.
  Value whole = {};
  std::optional<int> root = {};  // Unset is 0, but in Collect every rank.
  // Decides how ranks say that they have nothing, and their order of keys. With
  // none they pass placeholders, and keep the order.
  std::optional<uint64_t> seed = {};

  int dim = 0;
  bool zigzag = false;
  Sizes sizes = {};  // Each rank's rows, if not by a rule.
  int head_dim = 1;
  std::optional<int64_t> groups = {};
  // In HeadsToSeq, each rank's heads; a leaf may have a multiple of them all.
  // Empty is the balanced rule.
  Sizes heads = {};

  LayoutsByPath src = {};
  LayoutsByPath dst = {};
  // Whether ranks are told the global shapes, the split of a Dispatch or a
  // Scatter, or `heads`.
  bool declared = false;
  Summation summation = Summation::kDefault;  // For a Reshard.
};

// The entries of the sequence dim that `rank` has.
Sizes RowsOf(const Move& move, int rank);
int64_t SequenceLength(const Move& move);

struct Outcome {
  struct OfRank {
    Value input;
    // Into a Partial any elements pass; see PartialDifference.
    Value result;
    // The payload that it may receive.
    int64_t least_bytes = 0;
    int64_t most_bytes = 0;
    // Results that are one run of their input, and those that are that input.
    std::set<Path> runs;
    std::set<Path> kept;
  };

  std::vector<OfRank> ranks;
  // The most payload that all may receive together.
  int64_t most_bytes = 0;
  bool has_partial = false;  // On either side.
  // The global tensors whose destination has a Partial.
  std::map<Path, Array> partial;
};

Outcome Play(const Move& move);

// Given every rank's result, where the parts of a Partial do not make up their
// tensor, or replicas differ; or else nothing.
std::string PartialDifference(const Move& move, const Outcome& outcome,
                              const std::vector<Value>& results);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_MOVE_H_
