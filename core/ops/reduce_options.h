// The options of AllReduce and Reduce.

#ifndef TREECOMM_CORE_OPS_REDUCE_OPTIONS_H_
#define TREECOMM_CORE_OPS_REDUCE_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/runtime/options.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

// What to do with a dict key that only some ranks have, or where some have
// null.
enum class Missing : uint8_t {
  kError,
  // Reduce it over the ranks that have it. Keys that the caller lacked come
  // last in their dict, sorted.
  kSkip,
};

struct ReduceOptions {
  ReduceOp op = ReduceOp::kSum;
  // Other ops for subtrees. The longest path above a leaf decides.
  std::vector<std::pair<Path, ReduceOp>> subtree_ops = {};
  // This rank's weight in a mean: finite, not negative, and 1 if unset. At zero
  // it adds nothing, not even a NaN. A total of zero gives NaN.
  std::optional<double> weight = {};
  Missing missing = Missing::kError;
  Summation summation = Summation::kDefault;
  // For Reduce. AllReduce refuses any other value.
  int root = 0;
  // May be the input itself.
  const Tree* out = nullptr;
  // If false, there can be no weight and no Missing::kSkip.
  bool check = true;
  Timeout timeout = {};
  // Other weights for subtrees. The longest path above a leaf decides. All
  // ranks give some or none, unless with Missing::kSkip. The paths may differ.
  std::vector<std::pair<Path, double>> subtree_weights = {};
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_REDUCE_OPTIONS_H_
