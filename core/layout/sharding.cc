#include "treecomm/core/layout/sharding.h"

#include <algorithm>
#include <tuple>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

// Sets the lengths from the ranges, and drops those that are empty.
void SetLengths(Axis& axis, int members) {
  axis.length_at.assign(axis.mesh_dims.empty() ? 1 : members, 0);
  for (const DimRange& range : axis.ranges)
    axis.length_at[range.offset] += range.size;
  std::erase_if(axis.ranges,
                [](const DimRange& range) { return range.size == 0; });
}

}  // namespace

absl::StatusOr<Sharding> Sharding::Of(const Layout& layout, Shape shape) {
  TC_ASSIGN_OR_RETURN(auto dims,
                      ShardingDims(layout, static_cast<int>(shape.size())));
  Sharding sharding(layout);
  for (size_t d = 0; d < shape.size(); ++d) {
    Axis& axis = sharding.axes_.emplace_back();
    TC_ASSIGN_OR_RETURN(axis.ranges, DivideDim(layout, dims[d], shape[d]));
    for (int m : dims[d]) {
      axis.rules.push_back(
          FingerprintOfRule(std::get<Shard>(layout.placements()[m])));
    }
    axis.mesh_dims = std::move(dims[d]);
    SetLengths(axis, layout.mesh().size());
  }
  return sharding;
}

Sharding Sharding::Of(const SequenceSplit& split, const Mesh& line, Shape shape,
                      int dim) {
  return Of([&](int rank) { return split.RangesOf(rank); },
            FingerprintOf(AsBytes(split.ToString())), line, shape, dim);
}

Sharding Sharding::Of(RangesOf ranges_of, const Fingerprint& rule,
                      const Mesh& line, Shape shape, int dim) {
  Sharding sharding(Layout(line, {Shard{dim}}));
  for (int d = 0; d < std::ssize(shape); ++d) {
    Axis& axis = sharding.axes_.emplace_back();
    if (d != dim) {
      axis.ranges = {{0, shape[d], 0, 0}};
      SetLengths(axis, 1);
      continue;
    }
    axis.mesh_dims = {0};
    axis.rules = {rule};
    for (int rank = 0; rank < line.size(); ++rank) {
      int64_t held = 0;
      for (const Interval range : ranges_of(rank)) {
        axis.ranges.push_back({range.start, range.size, held, rank});
        held += range.size;
      }
    }
    SetLengths(axis, line.size());
    std::ranges::sort(axis.ranges, {}, [](const DimRange& range) {
      return std::tuple(range.start, range.offset, range.local_start);
    });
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
  std::pair key(Fingerprint{.low = static_cast<uint64_t>(dim)},
                Dims(shape.begin(), shape.end()));
  if (auto it = shardings_.find(key); it != shardings_.end())
    return &it->second;
  return &shardings_
              .emplace(std::move(key), Sharding::Of(split, line, shape, dim))
              .first->second;
}

}  // namespace treecomm::internal
