// The union of the ranks' trees, for a reduction that skips missing keys.

#ifndef TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_
#define TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/ops/internal/reduction_setup.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

struct TreeUnion {
  // Fails if ranks that share a key disagree on its type or shape. `trees`, one
  // for each rank, must outlive the union.
  static absl::StatusOr<TreeUnion> Of(absl::Span<const Tree> trees, int rank);

  // A rank's tensors in the union's canonical order. Null where it has none.
  std::vector<const Tensor*> TensorsOf(int rank) const;

  Alignment alignment;
  Schema schema;  // In the key order of `rank`.
  Contributors contributors;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_TREE_UNION_H_
