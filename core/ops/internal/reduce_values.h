// Reduces plain values on the host, by the rules for 0-d tensors.

#ifndef TREECOMM_CORE_OPS_INTERNAL_REDUCE_VALUES_H_
#define TREECOMM_CORE_OPS_INTERNAL_REDUCE_VALUES_H_

#include <optional>

#include "absl/types/span.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tree/leaf.h"

namespace treecomm::internal {

// The kind of leaf that reducing gives.
Leaf::Kind ReducedKind(Leaf::Kind kind, ReduceOp op);

// `values` has each rank's leaf, or null for a rank without one. There is at
// least one, and all are of one kind. `weights` is by rank, or empty. Gives
// nothing for strings or bytes that differ.
std::optional<Leaf> ReduceValues(absl::Span<const Leaf* const> values,
                                 ReduceOp op, absl::Span<const double> weights);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_REDUCE_VALUES_H_
