// Reads a tree's containers in place, without the copies of Tree::operator[].
//
//   const TreeNode root(tree);
//   TreeNode child = root.first_child();
//   for (size_t i = 0; i < root.size(); ++i, child = child.next_sibling()) ...
//
// A node lasts until its tree is edited or destroyed.

#ifndef TREECOMM_CORE_TREE_TREE_NODE_H_
#define TREECOMM_CORE_TREE_TREE_NODE_H_

#include <cstddef>
#include <string_view>

#include "treecomm/core/tree/node_kind.h"
#include "treecomm/core/tree/path.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

namespace internal {
struct Node;
}  // namespace internal

class TreeNode {
 public:
  // The root.
  explicit TreeNode(const Tree& tree);
  explicit TreeNode(const Tree&& tree) = delete;

  NodeKind kind() const;
  std::string_view tag() const;
  // Its key or index in its parent.
  const Key& key() const;
  // Of a leaf: its place in the tree's leaves().
  size_t leaf_index() const;

  // The number of children. Only that many may be read.
  size_t size() const;
  TreeNode first_child() const;
  TreeNode next_sibling() const;

 private:
  explicit TreeNode(const internal::Node* node) : node_(node) {}

  const internal::Node* node_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_TREE_NODE_H_
