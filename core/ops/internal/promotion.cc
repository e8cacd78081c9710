#include "treecomm/core/ops/internal/promotion.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/scalars.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

struct Tagged {
  const Leaf& leaf;
  std::string_view tag;

  bool IsNumber() const {
    const auto* tensor = leaf.get_if<Tensor>();
    if (tensor == nullptr) return internal::IsNumber(leaf);
    return tag == kNumberTag && tensor->ndim() == 0 &&
           HasArithmetic(tensor->dtype()) && !IsComplex(tensor->dtype());
  }
};

struct Target {
  LeafType type;
  std::string_view tag;
};

// Nothing if they have one type already, or cannot be given one.
std::optional<Target> TargetOf(absl::Span<const Tagged> leaves) {
  const auto is_like_first = [&](const Tagged& other) {
    return LeafType::Of(other.leaf) == LeafType::Of(leaves[0].leaf);
  };
  if (std::ranges::all_of(leaves, is_like_first)) return std::nullopt;
  Target number = {{Leaf::Kind::kInt}, {}};
  std::optional<Target> scalar;
  for (const Tagged& given : leaves) {
    const LeafType type = LeafType::Of(given.leaf);
    if (given.IsNumber()) {
      if (type.kind == Leaf::Kind::kDouble || IsFloat(type.dtype))
        number.type.kind = Leaf::Kind::kDouble;
      continue;
    }
    const auto* tensor = given.leaf.get_if<Tensor>();
    if (tensor == nullptr || tensor->ndim() > 0 ||
        (scalar && scalar->type != type))
      return std::nullopt;
    if (!scalar) scalar = {type, given.tag};
  }
  return scalar.value_or(number);
}

absl::StatusOr<Tree> Convert(Leaf number, const Target& target) {
  if (const auto* tensor = number.get_if<Tensor>()) {
    TC_ASSIGN_OR_RETURN(number, NumberIn(*tensor));
  }
  const bool is_tensor = target.type.kind == Leaf::Kind::kTensor;
  const DType plain =
      target.type.kind == Leaf::Kind::kInt ? DType::kI64 : DType::kF64;
  TC_ASSIGN_OR_RETURN(Tensor scalar,
                      ScalarOf(number, is_tensor ? target.type.dtype : plain));
  if (is_tensor) return Tree(std::move(scalar)).WithTag(target.tag);
  TC_ASSIGN_OR_RETURN(number, NumberIn(scalar));
  return Tree(std::move(number));
}

}  // namespace

std::optional<Tree> PromoteNumbers(const Tree& tree,
                                   absl::Span<const Schema> schemas,
                                   Absence absence) {
  std::vector<Tree> all(schemas.begin(), schemas.end());
  const size_t own = all.size();
  all.push_back(tree);
  const auto aligned = Alignment::Of(all, own, absence);
  const auto* alignment = std::get_if<Alignment>(&aligned);
  if (alignment == nullptr || !alignment->structure()->status().ok())
    return std::nullopt;
  std::vector<std::vector<std::string_view>> tags;
  for (const Tree& one : all)
    tags.push_back(TagsOfLeaves(TreeAccess::structure(one)));

  std::vector<std::optional<Tree>> promoted(tree.leaves().size());
  bool any = false;
  for (const uint32_t leaf : alignment->structure()->index().leaves) {
    std::vector<Tagged> given;
    for (size_t i = 0; i < own; ++i) {
      if (const int32_t at = alignment->IndexAt(leaf, i); at >= 0)
        given.push_back({all[i].leaves()[at], tags[i][at]});
    }
    const std::optional<Target> target = TargetOf(given);
    any |= target.has_value();
    const int32_t at = alignment->IndexAt(leaf, own);
    if (!target || at < 0 ||
        !Tagged{tree.leaves()[at], tags[own][at]}.IsNumber())
      continue;
    absl::StatusOr<Tree> converted = Convert(tree.leaves()[at], *target);
    if (!converted.ok()) {
      return Tree::Invalid(
          Annotate("at " + NameOfLeaf(tree, at) + ", to match the other ranks",
                   converted.status()));
    }
    promoted[at] = *std::move(converted);
  }
  if (!any) return std::nullopt;
  return ReplaceLeaves(tree, [&](uint32_t leaf) {
    return promoted[leaf] ? &*promoted[leaf] : nullptr;
  });
}

}  // namespace treecomm::internal
