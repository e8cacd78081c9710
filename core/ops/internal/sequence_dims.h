// The sequence dim of each leaf of a tree.

#ifndef TREECOMM_CORE_OPS_INTERNAL_SEQUENCE_DIMS_H_
#define TREECOMM_CORE_OPS_INTERNAL_SEQUENCE_DIMS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/ops/sequence.h"

namespace treecomm::internal {

class SequenceDims {
 public:
  // `dim` serves all leaves if there are no `subtrees`. Lists of rows may have
  // been through FoldLists.
  static absl::StatusOr<SequenceDims> Of(const Tree& tree, int dim,
                                         const SubtreeDims& subtrees,
                                         Lists lists);

  // For ranks to compare.
  static std::string Describe(const SubtreeDims& subtrees);

  // For a leaf that is this tensor: its dim, or nothing if it is left whole.
  absl::StatusOr<std::optional<int>> At(uint32_t leaf,
                                        const Tensor& tensor) const;

 private:
  // Beyond those of any tensor.
  static constexpr int64_t kUnnamed = int64_t{1} << 32;

  int dim_ = 0;
  std::vector<std::optional<int64_t>> by_leaf_;  // Empty without subtrees.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_SEQUENCE_DIMS_H_
