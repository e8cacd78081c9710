#include "treecomm/core/ops/internal/rank_parts.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// Shape [0] stands for an empty part of any number of dims.
bool IsEmptyPart(const Tensor& tensor) {
  return tensor.ndim() == 1 && tensor.shape()[0] == 0;
}

// How surely a part tells its leaf's dtype and number of dims. A 0-d tensor, or
// one of shape [0], may be just a placeholder.
int Reliability(const Tensor& tensor) {
  if (IsEmptyPart(tensor)) return 0;
  if (tensor.ndim() == 0) return 1;
  return tensor.num_bytes() == 0 ? 2 : 3;
}

// Plain values were sent as bools, so their own type is not known.
std::string DescribePart(const Leaf* part) {
  if (part == nullptr || part->is_null()) return "null";
  return part->kind() == Leaf::Kind::kTensor ? part->ToString()
                                             : "a plain value";
}

}  // namespace

absl::Status CheckPart(const Leaf* part, DType dtype, const Sharding& sharding,
                       int rank) {
  const Tensor* tensor = part != nullptr ? part->get_if<Tensor>() : nullptr;
  const std::optional<int> member = sharding.mesh().IndexOf(rank);
  if (!member) {
    const bool holds_place =
        tensor != nullptr && (tensor->num_bytes() == 0 ||
                              (tensor->ndim() == 0 && sharding.axes().empty()));
    if (part == nullptr || holds_place) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("has ", DescribePart(part),
                     ", but is outside the source mesh, and so passes null or "
                     "a placeholder"));
  }
  const Dims shape = sharding.LocalShape(*member);
  const bool empty = std::count(shape.begin(), shape.end(), 0) > 0;
  if (tensor != nullptr && tensor->dtype() == dtype &&
      (tensor->shape() == Shape(shape) || (empty && IsEmptyPart(*tensor)))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("has ", DescribePart(part), ", but its part is ",
                   DTypeName(dtype), ShapeToString(shape)));
}

absl::StatusOr<RankParts> RankParts::Of(const Agreement& agreement, int rank,
                                        int ranks) {
  std::vector<Tree> trees(ranks);
  for (int r = 0; r < ranks; ++r) {
    TC_ASSIGN_OR_RETURN(trees[r], agreement.SchemaOf(r));
  }
  auto aligned =
      Alignment::Of(trees, rank, Absence::kNull,
                    [](const Leaf& leaf) { return DescribePart(&leaf); });
  if (auto* difference = std::get_if<Difference>(&aligned)) {
    return difference->AmongRanks();
  }
  TC_RETURN_IF_ERROR(std::get<Alignment>(aligned).structure()->status());
  return RankParts(std::move(trees), std::get<Alignment>(std::move(aligned)));
}

const Tensor* RankParts::TensorOf(uint32_t leaf, int rank) const {
  const Leaf* part = alignment_.At(leaf, rank);
  return part != nullptr ? part->get_if<Tensor>() : nullptr;
}

Schema RankParts::Examples() const {
  std::vector<Leaf> leaves(alignment_.structure()->root().num_leaves);
  for (uint32_t leaf = 0; leaf < leaves.size(); ++leaf) {
    const Tensor* best = nullptr;
    for (int rank = 0; rank < std::ssize(trees_); ++rank) {
      const Tensor* part = TensorOf(leaf, rank);
      if (part != nullptr &&
          (best == nullptr || Reliability(*part) > Reliability(*best))) {
        best = part;
      }
    }
    if (best != nullptr) leaves[leaf] = *best;
  }
  StructurePtr structure = Retype(alignment_.structure(), leaves);
  return TreeAccess::Make(std::move(structure), std::move(leaves));
}

absl::StatusOr<Tensor> RankParts::Infer(uint32_t leaf, const Tensor& example,
                                        const Layout& layout,
                                        ShardingPool& pool) const {
  const Mesh& mesh = layout.mesh();
  TC_ASSIGN_OR_RETURN(const auto dims, ShardingDims(layout, example.ndim()));
  Dims shape;
  std::vector<int64_t> lengths;
  for (int d = 0; d < example.ndim(); ++d) {
    // Members that differ only along other mesh dims should have one length.
    lengths.assign(mesh.size(), -1);
    int64_t total = 0;
    for (int member = 0; member < mesh.size(); ++member) {
      const Tensor* part = TensorOf(leaf, mesh.ranks()[member]);
      int64_t& length = lengths[OffsetAlong(mesh, dims[d], member)];
      if (length >= 0 || part == nullptr || part->ndim() != example.ndim()) {
        continue;
      }
      length = part->shape()[d];
      total = std::min(total + length, kMaxPayloadBytes + 1);
    }
    shape.push_back(total);
  }
  TC_ASSIGN_OR_RETURN(Tensor whole, Tensor::Spec(example.dtype(), shape));
  const auto misfit = [&](std::string_view cause) {
    std::vector<std::string> facts;
    for (size_t r = 0; r < trees_.size(); ++r) {
      facts.push_back(DescribePart(alignment_.At(leaf, r)));
    }
    return absl::FailedPreconditionError(
        absl::StrCat("the ranks' parts fit no global shape under ",
                     layout.ToString(), ": ", GroupByRank(facts, "has", "have"),
                     "; for a whole of ", ShapeToString(shape), ", ", cause));
  };
  const absl::StatusOr<const Sharding*> sharding = pool.Get(layout, shape);
  if (!sharding.ok()) return misfit(sharding.status().message());
  for (int rank = 0; rank < std::ssize(trees_); ++rank) {
    const absl::Status fits =
        CheckPart(alignment_.At(leaf, rank), example.dtype(), **sharding, rank);
    if (!fits.ok()) {
      return misfit(absl::StrCat("rank ", rank, " ", fits.message()));
    }
  }
  return whole;
}

}  // namespace treecomm::internal
