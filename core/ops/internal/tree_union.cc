#include "treecomm/core/ops/internal/tree_union.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>
#include <variant>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

bool HaveOneType(const Leaf& a, const Leaf& b) {
  if (LeafType::Of(a) != LeafType::Of(b)) return false;
  const auto* tensor = a.get_if<Tensor>();
  return tensor == nullptr || tensor->shape() == b.get_if<Tensor>()->shape();
}

}  // namespace

absl::StatusOr<TreeUnion> TreeUnion::Of(absl::Span<const Tree> trees, int rank,
                                        Absence absence,
                                        absl::Span<const LeafWeights> weights) {
  auto aligned = Alignment::Of(trees, rank, absence);
  if (auto* difference = std::get_if<Difference>(&aligned)) {
    return difference->AmongRanks();
  }
  TreeUnion merged = {std::get<Alignment>(std::move(aligned)), {}, {}, {}};
  const StructurePtr& structure = merged.alignment.structure();
  TC_RETURN_IF_ERROR(structure->status());
  std::vector<Leaf> leaves(structure->root().num_leaves);
  std::map<std::pair<std::vector<int>, std::vector<double>>, uint32_t>
      index_of_set;
  std::vector<int> ranks;
  for (uint32_t leaf : structure->index().leaves) {
    const Leaf* first = nullptr;
    ranks.clear();
    for (int r = 0; r < std::ssize(trees); ++r) {
      const Leaf* theirs = merged.alignment.At(leaf, r);
      if (theirs == nullptr) continue;
      if (first == nullptr) first = theirs;
      if (!HaveOneType(*first, *theirs)) {
        return merged.alignment.DifferenceAt(leaf, DescribeType).AmongRanks();
      }
      ranks.push_back(r);
    }
    if (first == nullptr) continue;
    const auto* tensor = first->get_if<Tensor>();
    leaves[leaf] =
        tensor != nullptr ? Leaf(TensorAccess::SpecOf(*tensor)) : *first;
    if (tensor == nullptr) continue;
    const auto [it, added] = index_of_set.try_emplace(
        {ranks, merged.WeightsAt(leaf, weights)}, index_of_set.size());
    if (added) {
      merged.contributors.sets.push_back(ranks);
      std::ranges::copy(it->first.second,
                        std::back_inserter(merged.weights_of_sets));
    }
    merged.contributors.set_of_tensor.push_back(it->second);
  }
  merged.schema = TreeAccess::Make(structure, std::move(leaves));
  return merged;
}

std::vector<double> TreeUnion::WeightsAt(
    uint32_t leaf, absl::Span<const LeafWeights> weights) const {
  std::vector<double> by_rank;
  for (const LeafWeights& given : weights) {
    const int32_t index = alignment.IndexAt(leaf, by_rank.size());
    by_rank.push_back(index < 0 ? 0 : given[given.size() > 1 ? index : 0]);
  }
  return by_rank;
}

std::vector<const Tensor*> TreeUnion::TensorsOf(int rank) const {
  std::vector<const Tensor*> tensors;
  for (LeafRef ref : IndexOf(schema).tensors) {
    const Leaf* leaf = alignment.At(ref.index, rank);
    tensors.push_back(leaf != nullptr ? leaf->get_if<Tensor>() : nullptr);
  }
  return tensors;
}

}  // namespace treecomm::internal
