#include "treecomm/core/tree/align.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

// Descends all distinct structures together.
class Alignment::Walk {
 public:
  // Where each column is, or kAbsent.
  using Places = std::vector<int32_t>;
  static constexpr int32_t kAbsent = -1;

  Walk(Alignment& alignment, std::vector<const Structure*> columns, size_t lead,
       Describe describe)
      : alignment_(alignment),
        columns_(std::move(columns)),
        lead_(lead),
        describe_(describe) {}

  std::optional<Difference> Run() {
    alignment_.leaf_in_.clear();
    if (!Visit(Places(columns_.size(), 0))) return difference_;
    alignment_.structure_ = builder_.Finish();
    return std::nullopt;
  }

 private:
  const Node& NodeAt(const Places& places, size_t column) const {
    return columns_[column]->nodes()[places[column]];
  }

  bool IsNothing(const Node& node) const {
    return alignment_.absence_ != Absence::kNone &&
           node.kind == NodeKind::kLeaf && node.type.kind == Leaf::Kind::kNull;
  }

  // `expected` marks the columns that had to have this place.
  bool Differ(const Places& places, const Places& expected) {
    difference_.path = path_;
    for (size_t tree = 0; tree < alignment_.trees_.size(); ++tree) {
      const size_t column = alignment_.column_of_[tree];
      std::string& fact = difference_.facts.emplace_back();
      if (places[column] == kAbsent) {
        if (expected[column] != kAbsent) fact = "no such key";
        continue;
      }
      const Node& node = NodeAt(places, column);
      if (node.kind == NodeKind::kLeaf) {
        fact = describe_(alignment_.trees_[tree].leaves()[node.first_leaf]);
      } else {
        fact = absl::StrCat("a ", NodeKindName(node.kind));
        if (node.kind != NodeKind::kDict) {
          absl::StrAppend(&fact, " of ", node.num_children);
        }
      }
    }
    return false;
  }

  bool Visit(Places places) {
    std::optional<size_t> leader;
    const Node* null = nullptr;  // Whose tag stays, if all have null.
    for (size_t column = 0; column < places.size(); ++column) {
      if (places[column] == kAbsent) continue;
      if (IsNothing(NodeAt(places, column))) {
        if (null == nullptr || column == lead_) null = &NodeAt(places, column);
        places[column] = kAbsent;
      } else if (!leader || column == lead_) {
        leader = column;
      }
    }
    const Key key = path_.empty() ? Key(0) : path_.back();
    const Node nothing;
    const Node& model =
        leader ? NodeAt(places, *leader)
        : null != nullptr && alignment_.absence_ == Absence::kKeys ? *null
                                                                   : nothing;
    for (size_t column = 0; column < places.size(); ++column) {
      if (places[column] == kAbsent) continue;
      const Node& node = NodeAt(places, column);
      if (node.kind != model.kind ||
          (node.kind != NodeKind::kDict &&
           node.num_children != model.num_children)) {
        return Differ(places, places);
      }
    }
    if (!leader || model.kind == NodeKind::kLeaf) {
      builder_.AddLeaf(model.type, key, model.tag);
      for (size_t column = 0; column < places.size(); ++column) {
        alignment_.leaf_in_.push_back(
            places[column] == kAbsent
                ? kAbsent
                : static_cast<int32_t>(NodeAt(places, column).first_leaf));
      }
      return true;
    }
    builder_.Open(model.kind, key, model.tag);
    for (const Key* child_key : KeysOf(places, *leader)) {
      path_.push_back(*child_key);
      if (!VisitChild(places)) return false;
      path_.pop_back();
    }
    builder_.Close();
    return true;
  }

  bool VisitChild(const Places& parents) {
    Places places = parents;
    bool complete = true;
    for (size_t column = 0; column < places.size(); ++column) {
      if (places[column] == kAbsent) continue;
      const auto child =
          columns_[column]->FindChild(places[column], path_.back());
      places[column] = child ? static_cast<int32_t>(*child) : kAbsent;
      complete = complete && child;
    }
    if (!complete && alignment_.absence_ != Absence::kKeys) {
      return Differ(places, parents);
    }
    return Visit(std::move(places));
  }

  // With no lead, or in a dict that the lead skips, all keys are sorted.
  std::vector<const Key*> KeysOf(const Places& places, size_t leader) const {
    std::vector<const Key*> keys;
    const bool has_lead = alignment_.absence_ == Absence::kKeys
                              ? leader == lead_
                              : lead_ < columns_.size();
    if (has_lead) {
      for (uint32_t child : columns_[leader]->Children(places[leader])) {
        keys.push_back(&columns_[leader]->nodes()[child].key);
      }
    }
    const auto num_led = static_cast<ptrdiff_t>(keys.size());
    for (size_t column = 0; column < places.size(); ++column) {
      if (places[column] == kAbsent || (has_lead && column == leader)) continue;
      for (uint32_t child : columns_[column]->Children(places[column])) {
        const Key& key = columns_[column]->nodes()[child].key;
        if (!has_lead || !columns_[leader]->FindChild(places[leader], key)) {
          keys.push_back(&key);
        }
      }
    }
    std::sort(keys.begin() + num_led, keys.end(),
              [](const Key* a, const Key* b) { return *a < *b; });
    keys.erase(std::unique(keys.begin() + num_led, keys.end(),
                           [](const Key* a, const Key* b) { return *a == *b; }),
               keys.end());
    return keys;
  }

  Alignment& alignment_;
  const std::vector<const Structure*> columns_;
  const size_t lead_;
  const Describe describe_;
  StructureBuilder builder_;
  Path path_;
  Difference difference_;
};

absl::Status Difference::AmongRanks() const {
  return absl::FailedPreconditionError(
      absl::StrCat("ranks disagree at ", PathToString(path), ": ",
                   GroupByRank(facts, "has", "have")));
}

std::variant<Alignment, Difference> Alignment::Of(absl::Span<const Tree> trees,
                                                  size_t lead, Absence absence,
                                                  Describe describe) {
  Alignment alignment;
  alignment.trees_ = trees;
  alignment.absence_ = absence;
  const Fingerprint& leading = IndexOf(trees[lead]).fingerprint;
  if (std::all_of(trees.begin(), trees.end(), [&](const Tree& tree) {
        return IndexOf(tree).fingerprint == leading;
      })) {
    alignment.structure_ = TreeAccess::shared_structure(trees[lead]);
    return alignment;
  }

  std::vector<const Structure*> columns;
  absl::flat_hash_map<Fingerprint, uint32_t> column_of;
  for (const Tree& tree : trees) {
    auto [it, added] =
        column_of.try_emplace(IndexOf(tree).fingerprint, columns.size());
    if (added) columns.push_back(&TreeAccess::structure(tree));
    alignment.column_of_.push_back(it->second);
  }
  alignment.num_columns_ = columns.size();
  if (!Walk(alignment, columns, alignment.column_of_[lead], describe).Run()) {
    return alignment;
  }
  // Once more in canonical order, so that every rank finds the same place.
  return Walk(alignment, columns, columns.size(), describe)
      .Run()
      .value_or(Difference());
}

const Leaf* Alignment::At(uint32_t leaf, size_t tree) const {
  const absl::Span<const Leaf> leaves = trees_[tree].leaves();
  if (column_of_.empty()) {
    const bool absent = absence_ != Absence::kNone && leaves[leaf].is_null();
    return absent ? nullptr : &leaves[leaf];
  }
  const int32_t index = leaf_in_[leaf * num_columns_ + column_of_[tree]];
  return index < 0 ? nullptr : &leaves[index];
}

int32_t Alignment::IndexAt(uint32_t leaf, size_t tree) const {
  const Leaf* found = At(leaf, tree);
  if (found == nullptr) return -1;
  return static_cast<int32_t>(found - trees_[tree].leaves().data());
}

Difference Alignment::DifferenceAt(uint32_t leaf, Describe describe) const {
  Difference difference{structure_->PathOfLeaf(leaf), {}};
  for (size_t tree = 0; tree < trees_.size(); ++tree) {
    const Leaf* value = At(leaf, tree);
    difference.facts.push_back(value == nullptr ? "" : describe(*value));
  }
  return difference;
}

std::string DescribeType(const Leaf& leaf) {
  switch (leaf.kind()) {
    case Leaf::Kind::kNull:
    case Leaf::Kind::kOpaque:
    case Leaf::Kind::kTensor:
      return leaf.ToString();
    case Leaf::Kind::kInt:
      return "an int";
    case Leaf::Kind::kBytes:
      return "bytes";
    default:
      return absl::StrCat("a ", LeafKindName(leaf.kind()));
  }
}

std::optional<Difference> FindDifference(absl::Span<const Tree> trees,
                                         Describe describe) {
  auto aligned = Alignment::Of(trees, 0, Absence::kNone, describe);
  const auto* alignment = std::get_if<Alignment>(&aligned);
  if (alignment == nullptr) return std::get<Difference>(std::move(aligned));
  for (uint32_t leaf : alignment->structure()->index().leaves) {
    const std::string first = describe(*alignment->At(leaf, 0));
    for (size_t tree = 1; tree < trees.size(); ++tree) {
      if (describe(*alignment->At(leaf, tree)) != first) {
        return alignment->DifferenceAt(leaf, describe);
      }
    }
  }
  return std::nullopt;
}

}  // namespace treecomm::internal
