// What AllGatherConcat makes of the ranks' trees: the result's schema, and the
// place of every rank's part in it. All ranks find the same, and the same
// errors.

#ifndef TREECOMM_CORE_OPS_INTERNAL_JOINED_TREE_H_
#define TREECOMM_CORE_OPS_INTERNAL_JOINED_TREE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/interval.h"
#include "treecomm/core/ops/concat.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Null, a tensor of shape [0], or a list of no rows.
bool AddsNothing(const Leaf* leaf);

struct JoinedTree {
  // What a rank gives to a tensor of the result.
  struct Part {
    int rank;
    const Tensor* tensor;  // Null if it gives nothing.
    // Its first `rows.size` rows go to `rows.start`, and on from there by
    // `step`.
    Interval rows;
  };

  struct Output {
    // Its parts, in `parts`: one for each rank, or one alone for a tensor in an
    // entry of a list.
    uint32_t first_part;
    uint32_t num_parts;
    int dim;  // -1 in an entry, which is whole.
    int64_t step = 1;
    std::optional<Tensor> pad =
        {};  // 0-d, if some part is narrower than the result.
  };

  // `trees` has each rank's, through FoldLists for Lists::kRows. They must
  // outlive this.
  static absl::StatusOr<JoinedTree> Of(absl::Span<const Tree> trees, int rank,
                                       const ConcatOptions& options);

  Schema schema;
  std::vector<Output> outputs;  // For its tensors, in canonical order.
  std::vector<Part> parts;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_JOINED_TREE_H_
