#include "treecomm/core/layout/sharding.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

// Divides every part further, along one mesh dim.
absl::StatusOr<std::vector<Axis::Cut>> Subdivide(
    absl::Span<const Axis::Cut> parts, const Shard& shard, int64_t ranks,
    int64_t stride) {
  std::vector<Axis::Cut> result;
  for (const Axis::Cut& part : parts) {
    int64_t end = 0;
    for (int64_t i = 0; i < ranks; ++i) {
      const Interval piece =
          !shard.sizes.empty()              ? Interval{end, shard.sizes[i]}
          : shard.rule == ShardRule::kChunk ? ChunkPart(part.size, ranks, i)
                                            : BalancedPart(part.size, ranks, i);
      result.push_back({part.start + piece.start, piece.size, 0,
                        part.offset + static_cast<int>(i * stride)});
      end = piece.start + piece.size;
      if (end > part.size) break;
    }
    if (end != part.size) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the sizes ", ShapeToString(Shape(shard.sizes).subspan(0, 32)),
          " of Shard(", shard.dim, ") do not add up to the ", part.size,
          " that they divide"));
    }
  }
  return result;
}

// Sets the lengths from the cuts, and drops those that are empty.
void Complete(Axis& axis, int members) {
  axis.length_at.assign(axis.mesh_dims.empty() ? 1 : members, 0);
  for (const Axis::Cut& cut : axis.cuts) axis.length_at[cut.offset] += cut.size;
  std::erase_if(axis.cuts, [](const Axis::Cut& cut) { return cut.size == 0; });
}

}  // namespace

absl::StatusOr<std::vector<std::vector<int>>> ShardingDims(const Layout& layout,
                                                           int ndim) {
  TC_RETURN_IF_ERROR(layout.status());
  std::vector<std::vector<int>> dims(ndim);
  for (int m = 0; m < layout.mesh().ndim(); ++m) {
    if (const auto* shard = std::get_if<Shard>(&layout.placements()[m])) {
      TC_ASSIGN_OR_RETURN(const int d, ResolveDim(shard->dim, ndim));
      dims[d].push_back(m);
    }
  }
  for (const auto& [dim, order] : layout.shard_order()) {
    TC_ASSIGN_OR_RETURN(const int d, ResolveDim(dim, ndim));
    if (!std::is_permutation(order.begin(), order.end(), dims[d].begin(),
                             dims[d].end())) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the shard order (", absl::StrJoin(order, ", "), ") of dim ", dim,
          " does not list the mesh dims that shard it, (",
          absl::StrJoin(dims[d], ", "), ")"));
    }
    dims[d] = order;
  }
  return dims;
}

absl::Status CheckPartials(const Layout& layout, DType dtype) {
  for (const Placement& placement : layout.placements()) {
    const auto* partial = std::get_if<Partial>(&placement);
    if (partial == nullptr || (CanReduce(dtype, partial->op) &&
                               ReducedDType(dtype, partial->op) == dtype)) {
      continue;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("Partial(", ReduceOpName(partial->op), ") cannot hold ",
                     DTypeName(dtype)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Sharding> Sharding::Of(const Layout& layout, Shape shape) {
  TC_ASSIGN_OR_RETURN(auto dims,
                      ShardingDims(layout, static_cast<int>(shape.size())));
  const MeshData& mesh = layout.mesh().data();
  Sharding sharding(layout);
  for (size_t d = 0; d < shape.size(); ++d) {
    Axis& axis = sharding.axes_.emplace_back();
    axis.cuts = {{0, shape[d], 0, 0}};
    for (int m : dims[d]) {
      const auto& shard = std::get<Shard>(layout.placements()[m]);
      TC_ASSIGN_OR_RETURN(axis.cuts, Subdivide(axis.cuts, shard, mesh.shape[m],
                                               mesh.strides[m]));
      axis.rules.push_back(FingerprintOfRule(shard));
    }
    axis.mesh_dims = std::move(dims[d]);
    Complete(axis, layout.mesh().size());
  }
  return sharding;
}

Sharding Sharding::Of(const SequenceSplit& split, const Mesh& line, Shape shape,
                      int dim) {
  Sharding sharding(Layout(line, {Shard{dim}}));
  for (int d = 0; d < std::ssize(shape); ++d) {
    Axis& axis = sharding.axes_.emplace_back();
    if (d != dim) {
      axis.cuts = {{0, shape[d], 0, 0}};
      Complete(axis, 1);
      continue;
    }
    axis.mesh_dims = {0};
    axis.rules = {FingerprintOf(AsBytes(split.ToString()))};
    for (int rank = 0; rank < split.ranks(); ++rank) {
      int64_t held = 0;
      for (const Interval range : split.RangesOf(rank)) {
        axis.cuts.push_back({range.start, range.size, held, rank});
        held += range.size;
      }
    }
    std::sort(axis.cuts.begin(), axis.cuts.end(),
              [](const Axis::Cut& a, const Axis::Cut& b) {
                return a.start < b.start;
              });
    Complete(axis, line.size());
  }
  return sharding;
}

Dims Sharding::LocalShape(int member) const {
  Dims shape;
  for (const Axis& axis : axes_) {
    shape.push_back(
        axis.length_at[OffsetAlong(mesh(), axis.mesh_dims, member)]);
  }
  return shape;
}

int64_t Sharding::LargestPart() const {
  int64_t count = 1;
  for (const Axis& axis : axes_) {
    count *= *std::max_element(axis.length_at.begin(), axis.length_at.end());
  }
  return count;
}

absl::StatusOr<const Sharding*> ShardingPool::Get(const Layout& layout,
                                                  Shape shape) {
  std::pair key(layout.data().fingerprint, Dims(shape.begin(), shape.end()));
  if (auto it = shardings_.find(key); it != shardings_.end())
    return &it->second;
  TC_ASSIGN_OR_RETURN(Sharding sharding, Sharding::Of(layout, shape));
  return &shardings_.emplace(std::move(key), std::move(sharding)).first->second;
}

const Sharding* ShardingPool::Get(const SequenceSplit& split, const Mesh& line,
                                  Shape shape, int dim) {
  std::pair key(Fingerprint(), Dims(shape.begin(), shape.end()));
  if (auto it = shardings_.find(key); it != shardings_.end())
    return &it->second;
  return &shardings_
              .emplace(std::move(key), Sharding::Of(split, line, shape, dim))
              .first->second;
}

}  // namespace treecomm::internal
