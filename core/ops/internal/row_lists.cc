#include "treecomm/core/ops/internal/row_lists.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// Its type tells a folded list from the caller's own objects.
struct DeleteList {
  void operator()(const Tree* list) const { delete list; }
};

// Calls `visit(node, path)` for each list, in canonical order.
template <typename Visit>
void ForEachList(const Structure& structure, uint32_t node, Path& path,
                 Visit& visit) {
  if (structure.nodes()[node].kind == NodeKind::kList) return visit(node, path);
  for (const uint32_t child : structure.SortedChildren(node)) {
    path.push_back(structure.nodes()[child].key);
    ForEachList(structure, child, path, visit);
    path.pop_back();
  }
}

template <typename Visit>
void ForEachList(const Tree& tree, Visit visit) {
  Path path;
  ForEachList(TreeAccess::structure(tree), 0, path, visit);
}

void Fold(const Tree& tree, uint32_t index, Path& path,
          StructureBuilder& builder, std::vector<Leaf>& leaves) {
  const Structure& structure = TreeAccess::structure(tree);
  const Node& node = structure.nodes()[index];
  if (node.kind == NodeKind::kLeaf) {
    builder.AddLeaf(node.type, node.key, node.tag);
    leaves.push_back(tree.leaves()[node.first_leaf]);
  } else if (node.kind == NodeKind::kList) {
    builder.AddLeaf({Leaf::Kind::kOpaque}, node.key);
    leaves.emplace_back(Opaque{
        std::shared_ptr<const Tree>(new Tree(tree.At(path)), DeleteList()),
        "a list of rows"});
  } else {
    builder.Open(node.kind, node.key, node.tag);
    for (const uint32_t child : structure.Children(index)) {
      path.push_back(structure.nodes()[child].key);
      Fold(tree, child, path, builder, leaves);
      path.pop_back();
    }
    builder.Close();
  }
}

// Calls `visit` with each of a rank's rows, in the order in which it holds
// them.
template <typename Visit>
void ForEachRow(const SequenceSplit& split, int rank, Visit visit) {
  for (const Interval range : split.RangesOf(rank)) {
    for (int64_t i = 0; i < range.size; ++i) visit(range.start + i);
  }
}

}  // namespace

absl::Status AddListsOption(Lists lists, SharedOptions& shared) {
  shared.Add("lists", static_cast<int>(lists),
             lists == Lists::kRows ? "rows" : "tree");
  if (lists <= Lists::kRows) return absl::OkStatus();
  return absl::InvalidArgumentError("lists is none of its enum's values");
}

absl::Status AddListsOption(Lists lists, const Tree* out,
                            SharedOptions& shared) {
  if (lists == Lists::kRows && out != nullptr) {
    return absl::InvalidArgumentError(
        "lists of rows cannot be combined with out");
  }
  return AddListsOption(lists, shared);
}

Tree FoldLists(const Tree& tree) {
  if (!tree.status().ok()) return tree;
  Path path;
  StructureBuilder builder;
  std::vector<Leaf> leaves;
  Fold(tree, 0, path, builder, leaves);
  return TreeAccess::Make(builder.Finish(), std::move(leaves));
}

const Tree* ListIn(const Leaf& leaf) {
  const auto* opaque = leaf.get_if<Opaque>();
  if (opaque == nullptr ||
      std::get_deleter<DeleteList>(opaque->object) == nullptr)
    return nullptr;
  return static_cast<const Tree*>(opaque->object.get());
}

int64_t FirstListLength(const Tree& tree, std::string& name) {
  int64_t length = -1;
  ForEachList(tree, [&](uint32_t node, const Path& path) {
    if (length >= 0) return;
    length = TreeAccess::structure(tree).nodes()[node].num_children;
    name = PathToString(path);
  });
  return length;
}

absl::Status CheckListLengths(const Tree& tree, int64_t length,
                              std::string_view whose) {
  absl::Status status;
  ForEachList(tree, [&](uint32_t node, const Path& path) {
    const int64_t size = TreeAccess::structure(tree).nodes()[node].num_children;
    if (size == length || !status.ok()) return;
    status = absl::InvalidArgumentError(
        absl::StrCat("at ", PathToString(path), ": the list has a length of ",
                     size, ", but ", whose, " ", length,
                     "; a list that is not one of rows must be a tuple"));
  });
  return status;
}

std::vector<int> OwnersOfLeaves(const Tree& tree, const SequenceSplit& split) {
  const Structure& structure = TreeAccess::structure(tree);
  std::vector<int> owners(tree.leaves().size(), -1);
  ForEachList(tree, [&](uint32_t list, const Path&) {
    const absl::Span<const uint32_t> entries = structure.SortedChildren(list);
    for (int rank = 0; rank < split.ranks(); ++rank) {
      ForEachRow(split, rank, [&](int64_t row) {
        const Node& entry = structure.nodes()[entries[row]];
        std::fill_n(owners.begin() + entry.first_leaf, entry.num_leaves, rank);
      });
    }
  });
  return owners;
}

Tree KeepOwnEntries(const Tree& tree, const SequenceSplit& split, int rank) {
  const Tree folded = FoldLists(tree);
  Tree kept;
  return ReplaceLeaves(folded, [&](uint32_t leaf) -> const Tree* {
    const Tree* list = ListIn(folded.leaves()[leaf]);
    if (list == nullptr) return nullptr;
    std::vector<Tree> entries;
    ForEachRow(split, rank,
               [&](int64_t row) { entries.push_back((*list)[row]); });
    return &(kept = Tree::List(std::move(entries)).WithTag(list->tag()));
  });
}

Tree InOrderOfSplit(const Tree& list, const SequenceSplit& split) {
  std::vector<Tree> entries(split.length());
  int64_t next = 0;
  for (int rank = 0; rank < split.ranks(); ++rank) {
    ForEachRow(split, rank, [&](int64_t row) { entries[row] = list[next++]; });
  }
  return Tree::List(std::move(entries)).WithTag(list.tag());
}

}  // namespace treecomm::internal
