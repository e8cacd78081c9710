#include "treecomm/core/tree/tree.h"

#include <ostream>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/structure.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace {

using internal::LeafType;
using internal::Node;
using internal::Structure;
using internal::StructureBuilder;
using internal::StructurePtr;
using internal::TreeAccess;

// Builds a tree from whole subtrees.
class SubtreeJoiner {
 public:
  void Open(NodeKind kind, const Key& key, std::string_view tag = {}) {
    structure_.Open(kind, key, tag);
  }
  void Close() { structure_.Close(); }

  void Copy(const Tree& from, uint32_t node, const Key& key) {
    const Structure& structure = TreeAccess::structure(from);
    structure_.AddSubtree(structure, node, key);
    const Node& top = structure.nodes()[node];
    const auto leaves = from.leaves().subspan(top.first_leaf, top.num_leaves);
    leaves_.insert(leaves_.end(), leaves.begin(), leaves.end());
  }

  void Take(Tree& from, Key key) {
    structure_.AddSubtree(TreeAccess::structure(from), 0, std::move(key));
    for (Leaf& leaf : TreeAccess::leaves(from)) {
      leaves_.push_back(std::move(leaf));
    }
  }

  Tree Finish() {
    return TreeAccess::Make(structure_.Finish(), std::move(leaves_));
  }

 private:
  StructureBuilder structure_;
  std::vector<Leaf> leaves_;
};

Tree Sequence(NodeKind kind, std::vector<Tree>& items) {
  SubtreeJoiner builder;
  builder.Open(kind, 0);
  for (Tree& item : items) builder.Take(item, 0);
  builder.Close();
  return builder.Finish();
}

absl::Status NoSuchKey(const Structure& structure, const Path& path) {
  const auto [node, depth] = structure.Descend(path);
  return absl::InvalidArgumentError(
      absl::StrCat("the ", NodeKindName(structure.nodes()[node].kind), " at ",
                   PathToString(absl::MakeConstSpan(path).first(depth)),
                   " has no key ", path[depth].ToString()));
}

// Copies the subtree at `node`, with `value` (or nothing, for null) at `path`.
// Only the last key of the path may be absent.
void CopyEdited(const Tree& tree, uint32_t node, absl::Span<const Key> path,
                const Tree* value, SubtreeJoiner& builder) {
  const Structure& structure = TreeAccess::structure(tree);
  const Node& here = structure.nodes()[node];
  if (path.empty()) {
    if (value != nullptr) builder.Copy(*value, 0, here.key);
    return;
  }
  builder.Open(here.kind, here.key, here.tag);
  bool found = false;
  for (uint32_t child : structure.Children(node)) {
    const Key& key = structure.nodes()[child].key;
    if (key == path[0]) {
      found = true;
      CopyEdited(tree, child, path.subspan(1), value, builder);
    } else {
      builder.Copy(tree, child, key);
    }
  }
  if (!found && value != nullptr) builder.Copy(*value, 0, path[0]);
  builder.Close();
}

absl::Status Edit(Tree& tree, const Path& path, const Tree* value) {
  SubtreeJoiner builder;
  CopyEdited(tree, 0, path, value, builder);
  Tree edited = builder.Finish();
  TC_RETURN_IF_ERROR(edited.status());
  tree = std::move(edited);
  return absl::OkStatus();
}

void Print(const Tree& tree, uint32_t node, std::string& out) {
  const Structure& structure = TreeAccess::structure(tree);
  const Node& here = structure.nodes()[node];
  if (here.kind == NodeKind::kLeaf) {
    out += tree.leaves()[here.first_leaf].ToString();
    return;
  }
  constexpr std::string_view kBrackets[] = {"{}", "[]", "()"};
  const std::string_view brackets = kBrackets[static_cast<int>(here.kind)];
  out += brackets[0];
  for (uint32_t child : structure.Children(node)) {
    if (child != node + 1) out += ", ";
    if (here.kind == NodeKind::kDict) {
      absl::StrAppend(&out, structure.nodes()[child].key.ToString(), ": ");
    }
    Print(tree, child, out);
  }
  if (here.kind == NodeKind::kTuple && here.num_children == 1) out += ",";
  out += brackets[1];
}

void ReplaceAt(const Tree& tree, uint32_t node,
               absl::FunctionRef<const Tree*(uint32_t)> replace,
               SubtreeJoiner& builder) {
  const Structure& structure = internal::TreeAccess::structure(tree);
  const Node& here = structure.nodes()[node];
  if (here.kind == NodeKind::kLeaf) {
    const Tree* other = replace(here.first_leaf);
    other != nullptr ? builder.Copy(*other, 0, here.key)
                     : builder.Copy(tree, node, here.key);
    return;
  }
  builder.Open(here.kind, here.key, here.tag);
  for (uint32_t child : structure.Children(node)) {
    ReplaceAt(tree, child, replace, builder);
  }
  builder.Close();
}

}  // namespace

namespace internal {

StructurePtr Retype(const StructurePtr& structure,
                    absl::FunctionRef<LeafType(uint32_t, LeafType)> type_of) {
  std::vector<Node> nodes;
  for (size_t i = 0; i < structure->nodes().size(); ++i) {
    const Node& node = structure->nodes()[i];
    if (node.kind != NodeKind::kLeaf) continue;
    const LeafType type = type_of(node.first_leaf, node.type);
    if (type == node.type) continue;
    if (nodes.empty()) {
      nodes.assign(structure->nodes().begin(), structure->nodes().end());
    }
    nodes[i].type = type;
  }
  if (nodes.empty()) return structure;
  return std::make_shared<Structure>(std::move(nodes), absl::OkStatus());
}

StructurePtr Retype(const StructurePtr& structure,
                    absl::Span<const Leaf> leaves) {
  return Retype(structure, [&](uint32_t leaf, LeafType) {
    return LeafType::Of(leaves[leaf]);
  });
}

std::vector<std::string_view> TagsOfLeaves(const Structure& structure) {
  std::vector<std::string_view> tags;
  for (const Node& node : structure.nodes()) {
    if (node.kind == NodeKind::kLeaf) tags.emplace_back(node.tag);
  }
  return tags;
}

Tree ReplaceLeaves(const Tree& tree,
                   absl::FunctionRef<const Tree*(uint32_t)> replace) {
  SubtreeJoiner builder;
  ReplaceAt(tree, 0, replace, builder);
  return builder.Finish();
}

}  // namespace internal

Tree::Tree() : Tree(Leaf()) {}

// Copying and destroying are much of what a small collective costs, so each is
// one loop with no call for a tensor.
[[gnu::flatten]] Tree::Tree(const Tree& other) : structure_(other.structure_) {
  std::vector<Leaf> leaves;
  leaves.reserve(other.leaves_.size());
  for (const Leaf& leaf : other.leaves_) {
    internal::AssumeRoomIn(leaves);
    if (const auto* tensor = leaf.get_if<Tensor>()) [[likely]] {
      leaves.emplace_back(std::in_place_type<Tensor>, *tensor);
    } else {
      leaves.emplace_back(leaf);
    }
  }
  leaves_ = std::move(leaves);
}

Tree& Tree::operator=(const Tree& other) { return *this = Tree(other); }

Tree& Tree::operator=(Tree&& other) noexcept = default;

[[gnu::flatten]] Tree::~Tree() = default;

Tree::Tree(Leaf leaf) : structure_(Structure::OfLeaf(LeafType::Of(leaf))) {
  leaves_.push_back(std::move(leaf));
}

Tree::Tree(StructurePtr structure, std::vector<Leaf> leaves)
    : structure_(std::move(structure)), leaves_(std::move(leaves)) {
  if (!structure_->status().ok()) leaves_ = {};
}

Tree Tree::Invalid(absl::Status error) {
  if (error.ok()) error = absl::InvalidArgumentError("the tree is invalid");
  return {Structure::Invalid(std::move(error)), {}};
}

Tree Tree::Dict(std::vector<std::pair<Key, Tree>> items) {
  SubtreeJoiner builder;
  builder.Open(NodeKind::kDict, 0);
  for (auto& [key, item] : items) builder.Take(item, std::move(key));
  builder.Close();
  return builder.Finish();
}

Tree Tree::List(std::vector<Tree> items) {
  return Sequence(NodeKind::kList, items);
}

Tree Tree::Tuple(std::vector<Tree> items) {
  return Sequence(NodeKind::kTuple, items);
}

const Structure& Tree::structure() const {
  if (structure_ != nullptr) [[likely]]
    return *structure_;
  static const auto* const kMovedFrom = new StructurePtr(Structure::Invalid(
      absl::InvalidArgumentError("the tree was moved from")));
  return **kMovedFrom;
}

const absl::Status& Tree::status() const { return structure().status(); }

NodeKind Tree::kind() const { return structure().root().kind; }

bool Tree::is_null() const {
  return kind() == NodeKind::kLeaf && leaves_[0].is_null();
}

size_t Tree::size() const { return structure().root().num_children; }

std::vector<Key> Tree::keys() const {
  std::vector<Key> keys;
  for (uint32_t child : structure().Children(0)) {
    keys.push_back(structure().nodes()[child].key);
  }
  return keys;
}

bool Tree::contains(const Key& key) const {
  return structure().FindChild(0, key).has_value();
}

Tree Tree::operator[](const Key& key) const { return At({key}); }

Tree Tree::At(const Path& path) const {
  if (!status().ok() || path.empty()) return *this;
  const auto [node, depth] = structure().Descend(path);
  if (depth < path.size()) return Tree::Invalid(NoSuchKey(structure(), path));
  const Node& found = structure().nodes()[node];
  if (found.kind == NodeKind::kLeaf && found.tag.empty()) {
    return leaves_[found.first_leaf];
  }
  SubtreeJoiner builder;
  builder.Copy(*this, node, 0);
  return builder.Finish();
}

absl::Status Tree::NotA(Leaf::Kind wanted) const {
  TC_RETURN_IF_ERROR(status());
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", LeafKindName(wanted), ", found ",
                   kind() == NodeKind::kLeaf ? LeafKindName(leaves_[0].kind())
                                             : NodeKindName(kind())));
}

std::vector<Path> Tree::paths() const { return structure().LeafPaths(); }

Tree Tree::WithLeaves(std::vector<Leaf> leaves) const {
  if (!status().ok()) return *this;
  if (leaves.size() != leaves_.size()) {
    return Tree::Invalid(absl::InvalidArgumentError(
        absl::StrCat("WithLeaves got ", leaves.size(), " leaves for a tree of ",
                     leaves_.size())));
  }
  StructurePtr structure = internal::Retype(structure_, leaves);
  return {std::move(structure), std::move(leaves)};
}

absl::Status Tree::Set(const Path& path, Tree value) {
  TC_RETURN_IF_ERROR(status());
  TC_RETURN_IF_ERROR(value.status());
  const auto [node, depth] = structure().Descend(path);
  const Node& here = structure().nodes()[node];
  if (depth < path.size()) {
    const bool appends =
        here.kind == NodeKind::kDict ||
        (here.kind != NodeKind::kLeaf && path[depth] == here.num_children);
    if (depth + 1 < path.size() || !appends) {
      return NoSuchKey(structure(), path);
    }
  } else if (const Node& other = value.structure().root();
             here.kind == NodeKind::kLeaf && other.kind == NodeKind::kLeaf &&
             here.type == other.type && here.tag == other.tag) {
    leaves_[here.first_leaf] = std::move(value.leaves_[0]);
    return absl::OkStatus();
  }
  return Edit(*this, path, &value);
}

absl::Status Tree::Erase(const Path& path) {
  TC_RETURN_IF_ERROR(status());
  if (path.empty()) return absl::InvalidArgumentError("cannot erase the root");
  if (structure().Descend(path).second < path.size()) {
    return NoSuchKey(structure(), path);
  }
  return Edit(*this, path, nullptr);
}

std::string_view Tree::tag() const { return structure().root().tag; }

Tree Tree::WithTag(std::string_view tag) const {
  if (!status().ok() || tag == this->tag()) return *this;
  std::vector<Node> nodes(structure().nodes().begin(),
                          structure().nodes().end());
  nodes[0].tag = tag;
  return {std::make_shared<Structure>(std::move(nodes), absl::OkStatus()),
          leaves_};
}

std::string Tree::ToString() const {
  if (!status().ok()) {
    return absl::StrCat("<invalid tree: ", status().message(), ">");
  }
  std::string text;
  Print(*this, 0, text);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Tree& tree) {
  return out << tree.ToString();
}

}  // namespace treecomm
