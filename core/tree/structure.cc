#include "treecomm/core/tree/structure.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/tree/node_encoding.h"

namespace treecomm::internal {
namespace {

std::vector<uint32_t> ChildrenOf(absl::Span<const Node> nodes, uint32_t node) {
  std::vector<uint32_t> children(nodes[node].num_children);
  uint32_t next = node + 1;
  for (uint32_t& child : children) {
    child = next;
    next += nodes[next].num_nodes;
  }
  return children;
}

std::vector<uint32_t> SortedChildrenOf(absl::Span<const Node> nodes,
                                       uint32_t node) {
  std::vector<uint32_t> children = ChildrenOf(nodes, node);
  if (nodes[node].kind == NodeKind::kDict) {
    std::sort(children.begin(), children.end(), [&](uint32_t a, uint32_t b) {
      return nodes[a].key < nodes[b].key;
    });
  }
  return children;
}

// Fills in the orders of `index`, and lists the nodes in canonical order.
void Visit(absl::Span<const Node> nodes, uint32_t node, StructureIndex& index,
           std::vector<uint32_t>& order) {
  order.push_back(node);
  const Node& here = nodes[node];
  if (here.kind == NodeKind::kLeaf) {
    index.leaves.push_back(here.first_leaf);
    if (here.type.kind == Leaf::Kind::kTensor) {
      index.tensors.push_back({here.first_leaf, here.type});
    } else if (here.type.kind != Leaf::Kind::kNull) {
      index.values.push_back({here.first_leaf, here.type});
    }
    if (here.type.kind == Leaf::Kind::kOpaque && !index.first_opaque) {
      index.first_opaque = here.first_leaf;
    }
    return;
  }
  const std::vector<uint32_t> children = SortedChildrenOf(nodes, node);
  index.children_begin[node] = index.sorted_children.size();
  index.sorted_children.insert(index.sorted_children.end(), children.begin(),
                               children.end());
  for (uint32_t child : children) Visit(nodes, child, index, order);
}

absl::Status PastLimit(int64_t limit, std::string_view what) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the tree is past the limit of ", limit, " ", what));
}

}  // namespace

StructurePtr Structure::OfLeaf(LeafType type) {
  static constexpr int kTensor = static_cast<int>(Leaf::Kind::kTensor);
  static const auto* const kAll = [] {
    auto* all = new std::vector<StructurePtr>;
    for (int i = 0; i < kTensor + kNumDTypes; ++i) {
      StructureBuilder builder;
      builder.AddLeaf({static_cast<Leaf::Kind>(std::min(i, kTensor)),
                       static_cast<DType>(std::max(i - kTensor, 0))},
                      0);
      all->push_back(builder.Finish());
    }
    return all;
  }();
  const int i = static_cast<int>(type.kind) + static_cast<int>(type.dtype);
  return {StructurePtr(), (*kAll)[i].get()};
}

StructurePtr Structure::Invalid(absl::Status error) {
  std::vector<Node> nodes(1);
  nodes[0].kind = NodeKind::kTuple;
  return std::make_shared<Structure>(std::move(nodes), std::move(error));
}

const StructureIndex& Structure::BuildIndex() const {
  const MutexLock lock(index_mutex_);
  if (owned_index_ != nullptr) return *owned_index_;
  auto index = std::make_unique<StructureIndex>();
  index->children_begin.resize(nodes_.size());
  std::vector<uint32_t> order;
  order.reserve(nodes_.size());
  Visit(nodes_, 0, *index, order);
  index->encoding = EncodeStructure(nodes_);
  index->fingerprint = FingerprintOf(AsBytes(index->encoding));
  index->match_fingerprint = FingerprintNodes(nodes_, order, true);
  index->out_fingerprint = FingerprintNodes(nodes_, order, false);
  owned_index_ = std::move(index);
  index_.store(owned_index_.get(), std::memory_order_release);
  return *owned_index_;
}

std::vector<uint32_t> Structure::Children(uint32_t node) const {
  return ChildrenOf(nodes_, node);
}

absl::Span<const uint32_t> Structure::SortedChildren(uint32_t node) const {
  return absl::MakeConstSpan(index().sorted_children)
      .subspan(index().children_begin[node], nodes_[node].num_children);
}

std::optional<uint32_t> Structure::FindChild(uint32_t node,
                                             const Key& key) const {
  constexpr uint32_t kFewChildren = 32;  // Not worth building the index for.
  if (nodes_[node].num_children <= kFewChildren) {
    const uint32_t end = node + nodes_[node].num_nodes;
    for (uint32_t i = node + 1; i < end; i += nodes_[i].num_nodes) {
      if (nodes_[i].key == key) return i;
    }
    return std::nullopt;
  }
  const absl::Span<const uint32_t> children = SortedChildren(node);
  const auto* it = std::partition_point(
      children.begin(), children.end(),
      [&](uint32_t child) { return nodes_[child].key < key; });
  if (it == children.end() || nodes_[*it].key != key) return std::nullopt;
  return *it;
}

std::pair<uint32_t, size_t> Structure::Descend(
    absl::Span<const Key> path) const {
  uint32_t node = 0;
  size_t depth = 0;
  for (; depth < path.size(); ++depth) {
    const std::optional<uint32_t> child = FindChild(node, path[depth]);
    if (!child) break;
    node = *child;
  }
  return {node, depth};
}

Path Structure::PathOfLeaf(uint32_t leaf) const {
  Path path;
  for (uint32_t i = 0; nodes_[i].kind != NodeKind::kLeaf;) {
    ++i;
    while (nodes_[i].first_leaf + nodes_[i].num_leaves <= leaf) {
      i += nodes_[i].num_nodes;
    }
    path.push_back(nodes_[i].key);
  }
  return path;
}

std::vector<Path> Structure::LeafPaths() const {
  std::vector<Path> paths;
  paths.reserve(root().num_leaves);
  Path path;
  std::vector<uint32_t> ends;  // Of the subtrees that `path` runs through.
  for (uint32_t i = 0; i < nodes_.size(); ++i) {
    for (; !ends.empty() && ends.back() <= i; ends.pop_back()) path.pop_back();
    if (i > 0) {
      path.push_back(nodes_[i].key);
      ends.push_back(i + nodes_[i].num_nodes);
    }
    if (nodes_[i].kind == NodeKind::kLeaf) paths.push_back(path);
  }
  return paths;
}

Node* StructureBuilder::Append(Key key, std::string_view tag) {
  if (status_.ok() && nodes_.size() == kMaxNodes) {
    status_ = PastLimit(kMaxNodes, "leaves and containers");
  }
  if (!status_.ok()) return nullptr;
  Node& node = nodes_.emplace_back();
  node.tag = tag;
  node.first_leaf = num_leaves_;
  if (!open_.empty()) {
    Node& parent = nodes_[open_.back()];
    node.key = parent.kind == NodeKind::kDict ? std::move(key)
                                              : Key(parent.num_children);
    ++parent.num_children;
  }
  return &node;
}

void StructureBuilder::Open(NodeKind kind, Key key, std::string_view tag) {
  if (status_.ok() && open_.size() == kMaxDepth) {
    status_ = PastLimit(kMaxDepth, "levels of depth");
  }
  if (Node* node = Append(std::move(key), tag)) {
    node->kind = kind;
    open_.push_back(nodes_.size() - 1);
  }
}

void StructureBuilder::Close() {
  if (!status_.ok()) return;
  Node& node = nodes_[open_.back()];
  node.num_nodes = nodes_.size() - open_.back();
  node.num_leaves = num_leaves_ - node.first_leaf;
  if (node.kind == NodeKind::kDict && node.num_children > 1) {
    CheckKeys(open_.back());
  }
  open_.pop_back();
}

void StructureBuilder::CheckKeys(uint32_t dict) {
  const std::vector<uint32_t> children = SortedChildrenOf(nodes_, dict);
  const auto twin = std::adjacent_find(
      children.begin(), children.end(),
      [&](uint32_t a, uint32_t b) { return nodes_[a].key == nodes_[b].key; });
  if (twin != children.end()) {
    status_ = absl::InvalidArgumentError(absl::StrCat(
        "a dict has the key ", nodes_[*twin].key.ToString(), " twice"));
  }
}

void StructureBuilder::AddLeaf(LeafType type, Key key, std::string_view tag) {
  if (status_.ok() && num_leaves_ == kMaxLeaves) {
    status_ = PastLimit(kMaxLeaves, "leaves");
  }
  if (Node* node = Append(std::move(key), tag)) {
    node->type = type;
    node->num_leaves = 1;
    ++num_leaves_;
  }
}

void StructureBuilder::AddSubtree(const Structure& from, uint32_t node,
                                  Key key) {
  status_.Update(from.status());
  const absl::Span<const Node> nodes = from.nodes();
  if (nodes[node].kind == NodeKind::kLeaf) {
    AddLeaf(nodes[node].type, std::move(key), nodes[node].tag);
    return;
  }
  Open(nodes[node].kind, std::move(key), nodes[node].tag);
  const uint32_t end = node + nodes[node].num_nodes;
  for (uint32_t i = node + 1; i < end && status_.ok();
       i += nodes[i].num_nodes) {
    AddSubtree(from, i, nodes[i].key);
  }
  if (!status_.ok()) return;
  // As Close does, but the keys were checked when `from` was built.
  nodes_[open_.back()].num_nodes = nodes[node].num_nodes;
  nodes_[open_.back()].num_leaves = nodes[node].num_leaves;
  open_.pop_back();
}

StructurePtr StructureBuilder::Finish() {
  if (!status_.ok()) return Structure::Invalid(status_);
  return std::make_shared<Structure>(std::move(nodes_), absl::OkStatus());
}

}  // namespace treecomm::internal
