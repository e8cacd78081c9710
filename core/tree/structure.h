// The part of a tree that rarely changes: keys, nesting, tags and leaf types.
// It is immutable, and shared between trees and threads.

#ifndef TREECOMM_CORE_TREE_STRUCTURE_H_
#define TREECOMM_CORE_TREE_STRUCTURE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/tree/node.h"

namespace treecomm::internal {

struct LeafRef {
  uint32_t index;
  LeafType type;
};

// What operations need of a structure. The canonical order, depth first with
// sorted keys, is the same for trees that differ only in the order of keys.
struct StructureIndex {
  std::string encoding;     // For the wire.
  Fingerprint fingerprint;  // Of `encoding`.
  // Ignores tags and the order of keys.
  Fingerprint match_fingerprint;
  // Also ignores the types of leaves that are not tensors.
  Fingerprint out_fingerprint;

  // In canonical order: all leaves, tensors, and others that are not null.
  std::vector<uint32_t> leaves;
  std::vector<LeafRef> tensors;
  std::vector<LeafRef> values;
  std::optional<uint32_t> first_opaque;

  // The children of node i, sorted by key, start at children_begin[i].
  std::vector<uint32_t> sorted_children;
  std::vector<uint32_t> children_begin;
};

class Structure;
using StructurePtr = std::shared_ptr<const Structure>;

class Structure {
 public:
  // Of a bare leaf. Copying these costs no reference counting.
  static StructurePtr OfLeaf(LeafType type);
  // Acts as an empty tuple.
  static StructurePtr Invalid(absl::Status error);

  // For StructureBuilder.
  Structure(std::vector<Node> nodes, absl::Status status)
      : nodes_(std::move(nodes)), status_(std::move(status)) {}

  const absl::Status& status() const { return status_; }
  absl::Span<const Node> nodes() const { return nodes_; }
  const Node& root() const { return nodes_[0]; }

  // Built on first use.
  const StructureIndex& index() const {
    const StructureIndex* index = index_.load(std::memory_order_acquire);
    return index != nullptr ? *index : BuildIndex();
  }

  std::vector<uint32_t> Children(uint32_t node) const;
  absl::Span<const uint32_t> SortedChildren(uint32_t node) const;
  std::optional<uint32_t> FindChild(uint32_t node, const Key& key) const;
  // The deepest node on `path`, and how many of the keys lead to it.
  std::pair<uint32_t, size_t> Descend(absl::Span<const Key> path) const;

  Path PathOfLeaf(uint32_t leaf) const;
  std::vector<Path> LeafPaths() const;

 private:
  const StructureIndex& BuildIndex() const;

  std::vector<Node> nodes_;
  absl::Status status_;
  mutable absl::Mutex index_mutex_;
  mutable std::unique_ptr<const StructureIndex> owned_index_
      ABSL_GUARDED_BY(index_mutex_);
  mutable std::atomic<const StructureIndex*> index_ = nullptr;
};

// Takes nodes in pre-order. The key is ignored outside a dict. After a repeated
// key or a passed limit it ignores the rest, and gives an invalid structure.
class StructureBuilder {
 public:
  void Reserve(size_t nodes) { nodes_.reserve(nodes); }

  void Open(NodeKind kind, Key key, std::string_view tag = {});
  void SetTagOfOpen(std::string_view tag) {
    if (status_.ok()) nodes_[open_.back()].tag = tag;
  }
  void Close();
  void AddLeaf(LeafType type, Key key, std::string_view tag = {});
  // A copy of a subtree, or the error of an invalid structure.
  void AddSubtree(const Structure& from, uint32_t node, Key key);

  const absl::Status& status() const { return status_; }
  StructurePtr Finish();

 private:
  // Null after an error.
  Node* Append(Key key, std::string_view tag);
  void CheckKeys(uint32_t dict);

  std::vector<Node> nodes_;
  std::vector<uint32_t> open_;
  uint32_t num_leaves_ = 0;
  absl::Status status_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_STRUCTURE_H_
