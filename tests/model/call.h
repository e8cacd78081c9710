// The reference model: one call as all its ranks make it, and what each should
// get. It is sequential, and knows nothing of plans, rounds or memory.
//
//   Call call = {.op = Op::kAllReduce, .inputs = {{Value(1)}, {Value(2)}}};
//   std::vector<Value> results = Expected(call, /*rank=*/0);  // {3}

#ifndef TREECOMM_TESTS_MODEL_CALL_H_
#define TREECOMM_TESTS_MODEL_CALL_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "treecomm/core/ops/reduce.h"
#include "treecomm/tests/model/value.h"

namespace treecomm::model {

enum class Op {
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kConcat,
  kAllToAll,
  kSendRecv,  // Around a ring.
};

// Those in which all ranks agree, and so share their errors.
inline constexpr Op kCollectives[] = {
    Op::kBroadcast, Op::kAllReduce, Op::kReduce,  Op::kAllGather,
    Op::kGather,    Op::kConcat,    Op::kAllToAll};
inline constexpr Op kAllOps[] = {Op::kBroadcast, Op::kAllReduce, Op::kReduce,
                                 Op::kAllGather, Op::kGather,    Op::kConcat,
                                 Op::kAllToAll,  Op::kSendRecv};

// The name of its function.
std::string OpName(Op op);

constexpr bool IsReduction(Op op) {
  return op == Op::kAllReduce || op == Op::kReduce;
}
constexpr bool HasRoot(Op op) {
  return op == Op::kBroadcast || op == Op::kReduce || op == Op::kGather;
}

struct Call {
  int size() const { return static_cast<int>(inputs.size()); }
  // The ranks that `rank` sends to and receives from in a ring.
  int dst(int rank) const { return (rank + shift) % size(); }
  int src(int rank) const { return (rank + size() - shift % size()) % size(); }
  // Whether `rank` gets a result.
  bool receives(int rank) const {
    return rank == root || (op != Op::kReduce && op != Op::kGather);
  }
  ReduceOp ReduceOpAt(const Path& path) const;

  Op op = Op::kBroadcast;
  // The trees of each rank: one, or in an all-to-all one for each rank.
  std::vector<std::vector<Value>> inputs = {};
  int root = 0;
  int dim = 0;
  int shift = 1;
  ReduceOp reduce_op = ReduceOp::kSum;
  std::vector<std::pair<Path, ReduceOp>> subtree_ops = {};
  std::vector<std::optional<double>> weights = {};  // Empty, or one per rank.
  Missing missing = Missing::kError;
  Summation summation = Summation::kDefault;
  bool node_by_node = false;  // Whether the backend adds large halves so.
};

// `call` with inputs in which rank r passes `input(r)`, in an all-to-all to
// every rank.
Call WithInputs(Call call, int ranks, absl::FunctionRef<Value(int)> input);

// The trees that `rank` gets from a call that is free of errors.
std::vector<Value> Expected(const Call& call, int rank);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_CALL_H_
