// A tree's parts, for core code that keeps them consistent.

#ifndef TREECOMM_CORE_TREE_TREE_ACCESS_H_
#define TREECOMM_CORE_TREE_TREE_ACCESS_H_

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/tensor_access.h"
#include "treecomm/core/tree/structure.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

struct TreeAccess {
  // The leaves must have the types that the structure gives them. They are
  // dropped if it is invalid.
  static Tree Make(StructurePtr structure, std::vector<Leaf> leaves) {
    return {std::move(structure), std::move(leaves)};
  }

  static const Structure& structure(const Tree& tree) {
    return tree.structure();
  }
  // Of a valid tree.
  static const StructurePtr& shared_structure(const Tree& tree) {
    return tree.structure_;
  }
  // A leaf may be replaced by one of the same type.
  static absl::Span<Leaf> leaves(Tree& tree) {
    return absl::MakeSpan(tree.leaves_);
  }
};

inline const StructureIndex& IndexOf(const Tree& tree) {
  return TreeAccess::structure(tree).index();
}

// The tensor that `ref`, an entry of IndexOf(tree).tensors, stands for.
inline const Tensor& TensorAt(const Tree& tree, LeafRef ref) {
  const Tensor* tensor = tree.leaves()[ref.index].get_if<Tensor>();
  if (tensor == nullptr) __builtin_unreachable();
  return *tensor;
}
inline Tensor& TensorAt(Tree& tree, LeafRef ref) {
  return const_cast<Tensor&>(TensorAt(std::as_const(tree), ref));
}

// The same for loops that write bytes, which would reload a tree's leaves.
inline const Tensor& TensorAt(const Leaf* leaves, LeafRef ref) {
  const Tensor* tensor = leaves[ref.index].get_if<Tensor>();
  if (tensor == nullptr) __builtin_unreachable();
  return *tensor;
}

// Constructs a tensor in place of a null, which needs no destructor.
template <typename... Args>
void SetNullLeaf(Leaf& leaf, Args&&... args) {
  std::construct_at(&leaf, std::in_place_type<Tensor>,
                    std::forward<Args>(args)...);
}

// Promises that one more leaf fits. With no way to grow, a local vector stays
// in registers.
inline void AssumeRoomIn(const std::vector<Leaf>& leaves) {
  if (leaves.size() == leaves.capacity()) __builtin_unreachable();
}

// Appends the tensors of `tree` in canonical order.
inline void AppendTensors(const Tree& tree, std::vector<const Tensor*>& table) {
  for (LeafRef ref : IndexOf(tree).tensors)
    table.push_back(&TensorAt(tree, ref));
}

// ["a"][3], for a message about a leaf.
inline std::string NameOfLeaf(const Tree& tree, uint32_t leaf) {
  return PathToString(TreeAccess::structure(tree).PathOfLeaf(leaf));
}

std::vector<std::string_view> TagsOfLeaves(const Structure& structure);

// The structure with the leaf types that `type_of(leaf, old_type)` gives:
// itself if they are its own.
StructurePtr Retype(const StructurePtr& structure,
                    absl::FunctionRef<LeafType(uint32_t, LeafType)> type_of);

// The structure over other leaves.
StructurePtr Retype(const StructurePtr& structure,
                    absl::Span<const Leaf> leaves);

// The tree with `replace(index)` in place of each leaf for which that is not
// null.
Tree ReplaceLeaves(const Tree& tree,
                   absl::FunctionRef<const Tree*(uint32_t)> replace);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_TREE_ACCESS_H_
