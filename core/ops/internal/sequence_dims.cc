#include "treecomm/core/ops/internal/sequence_dims.h"

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/by_subtree.h"
#include "treecomm/core/ops/internal/row_lists.h"

namespace treecomm::internal {

absl::StatusOr<SequenceDims> SequenceDims::Of(const Tree& tree, int dim,
                                              const SubtreeDims& subtrees,
                                              Lists lists) {
  SequenceDims dims;
  dims.dim_ = dim;
  if (subtrees.empty()) return dims;
  using Dim = std::optional<int64_t>;
  TC_ASSIGN_OR_RETURN(dims.by_leaf_,
                      ByLeaf(tree, Dim(kUnnamed),
                             BySubtree<Dim>(subtrees.begin(), subtrees.end()),
                             "dim", "dims", /*may_lack=*/false));
  for (uint32_t leaf = 0; leaf < dims.by_leaf_.size(); ++leaf) {
    if (lists == Lists::kRows && !dims.by_leaf_[leaf] &&
        ListIn(tree.leaves()[leaf]) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("the list at ", NameOfLeaf(tree, leaf),
                       " has rows, and cannot be left whole; make it a tuple"));
    }
  }
  return dims;
}

std::string SequenceDims::Describe(const SubtreeDims& subtrees) {
  if (subtrees.empty()) return "none";
  return DescribeSubtrees(subtrees, [](std::optional<int> dim) {
    return dim ? absl::StrCat(*dim) : "none";
  });
}

absl::StatusOr<std::optional<int>> SequenceDims::At(
    uint32_t leaf, const Tensor& tensor) const {
  const std::optional<int64_t> dim = by_leaf_.empty() ? dim_ : by_leaf_[leaf];
  if (tensor.ndim() == 0 || !dim) return std::nullopt;
  if (*dim != kUnnamed) return static_cast<int>(*dim);
  return absl::InvalidArgumentError(
      absl::StrCat("dim has no entry for this ", tensor.ToString(),
                   "; give its sequence dim, or None to leave it whole"));
}

}  // namespace treecomm::internal
