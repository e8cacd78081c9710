#include "treecomm/core/tree/tree_node.h"

#include "treecomm/core/tree/tree_access.h"

namespace treecomm {

TreeNode::TreeNode(const Tree& tree)
    : node_(&internal::TreeAccess::structure(tree).root()) {}

NodeKind TreeNode::kind() const { return node_->kind; }
std::string_view TreeNode::tag() const { return node_->tag; }
const Key& TreeNode::key() const { return node_->key; }
size_t TreeNode::leaf_index() const { return node_->first_leaf; }
size_t TreeNode::size() const { return node_->num_children; }
TreeNode TreeNode::first_child() const { return TreeNode(node_ + 1); }
TreeNode TreeNode::next_sibling() const {
  return TreeNode(node_ + node_->num_nodes);
}

}  // namespace treecomm
