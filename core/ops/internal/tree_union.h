// The union of the ranks' trees, for a reduction that skips missing keys, or
// has weights for subtrees.

#ifndef TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_
#define TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/ops/internal/reduction_setup.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// One rank's weight for each leaf of its tree, or one for all.
using LeafWeights = absl::InlinedVector<double, 1>;

struct TreeUnion {
  // Fails if ranks that share a key disagree on its type or shape. `trees`, one
  // for each rank, must outlive the union. `weights` is by rank too, or empty.
  static absl::StatusOr<TreeUnion> Of(absl::Span<const Tree> trees, int rank,
                                      Absence absence,
                                      absl::Span<const LeafWeights> weights);

  // By rank, at a leaf of the union. Empty if `weights` is.
  std::vector<double> WeightsAt(uint32_t leaf,
                                absl::Span<const LeafWeights> weights) const;

  // A rank's tensors in the union's canonical order. Null where it has none.
  std::vector<const Tensor*> TensorsOf(int rank) const;

  Alignment alignment;
  Schema schema;  // In the key order of `rank`.
  Contributors contributors;
  // For each set of contributors in turn, the weight of each rank. May be
  // empty.
  std::vector<double> weights_of_sets;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_
