// One container or leaf of a structure.

#ifndef TREECOMM_CORE_TREE_NODE_H_
#define TREECOMM_CORE_TREE_NODE_H_

#include <cstdint>
#include <string>

#include "treecomm/core/tree/leaf.h"
#include "treecomm/core/tree/node_kind.h"
#include "treecomm/core/tree/path.h"

namespace treecomm::internal {

struct LeafType {
  static LeafType Of(const Leaf& leaf) {
    const Tensor* tensor = leaf.get_if<Tensor>();
    return {leaf.kind(), tensor != nullptr ? tensor->dtype() : DType::kBool};
  }

  friend bool operator==(LeafType, LeafType) = default;

  Leaf::Kind kind = Leaf::Kind::kNull;
  DType dtype = DType::kBool;  // Of a tensor.
};

// Nodes lie in pre-order, so a subtree is a run of them, and so are its leaves.
struct Node {
  Key key = 0;  // In its parent. In a list or tuple, its index.
  std::string tag;
  uint32_t num_nodes = 1;  // In its subtree, with itself.
  uint32_t num_children = 0;
  uint32_t first_leaf = 0;
  uint32_t num_leaves = 0;
  NodeKind kind = NodeKind::kLeaf;
  LeafType type;  // Of a leaf.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_NODE_H_
