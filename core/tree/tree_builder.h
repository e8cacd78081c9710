// Builds a tree depth first, as a walk over other containers meets its parts.
//
//   TreeBuilder builder;
//   builder.Open(NodeKind::kDict);
//   builder.SetKey("loss");
//   builder.Add(0.5);
//   builder.Close();
//   Tree metrics = std::move(builder).Finish();
//
// It is far cheaper than Tree::Dict for keys that were built before, since the
// process remembers the latest 256 structures, up to 64 MiB of them.

#ifndef TREECOMM_CORE_TREE_TREE_BUILDER_H_
#define TREECOMM_CORE_TREE_TREE_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treecomm/core/tree/leaf.h"
#include "treecomm/core/tree/node_kind.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

class TreeBuilder {
 public:
  explicit TreeBuilder(size_t expected_leaves = 0) {
    leaves_.reserve(expected_leaves);
  }

  // The key of the next leaf or container. Each child of a dict needs one.
  void SetKey(std::string_view key);
  void SetKey(int64_t key);

  // `value` is anything that makes a Leaf.
  template <typename T>
  void Add(T value, std::string_view tag = {}) {
    RecordLeaf(leaves_.emplace_back(std::move(value)), tag);
  }
  void Add(Tensor&& tensor, std::string_view tag = {}) {
    RecordLeaf(
        leaves_.emplace_back(std::in_place_type<Tensor>, std::move(tensor)),
        tag);
  }

  // A dict, list or tuple of what is added until the matching Close.
  void Open(NodeKind kind, std::string_view tag = {});
  void Close();
  // Close, with another tag than Open gave.
  void CloseWithTag(std::string_view tag);

  // Once the tree is too deep or too large, the walk may stop adding to it.
  bool past_limit() const { return past_limit_; }

  // Invalid if it is past a limit, if a key is missing, repeated or outside a
  // dict, or if the calls did not describe exactly one tree.
  Tree Finish() &&;

 private:
  void RecordLeaf(const Leaf& leaf, std::string_view tag);
  // Adds `size` bytes to the record, and returns the first.
  char* Extend(size_t size);
  void RecordText(char marker, std::string_view text);

  std::string record_;  // The calls so far, in its first `used_` bytes.
  size_t used_ = 0;
  std::vector<Leaf> leaves_;
  int64_t nodes_ = 0;
  int64_t depth_ = 0;
  bool past_limit_ = false;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_TREE_TREE_BUILDER_H_
