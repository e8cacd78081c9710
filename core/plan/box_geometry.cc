#include "treecomm/core/plan/box_geometry.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

bool Contains(const std::vector<int>& dims, int dim) {
  return std::find(dims.begin(), dims.end(), dim) != dims.end();
}

// The intersection of a source range and a destination range, along one dim.
struct Overlap {
  const DimRange* src;
  const DimRange* dst;
  int64_t start;
  int64_t size;
  int ordinal;
};

// Intersects the ranges that members at `offset` hold on one side with all
// ranges of the other side.
std::vector<Overlap> Intersect(const Axis& src, const Axis& dst, bool of_src,
                               int offset) {
  const std::vector<DimRange>& others = of_src ? dst.ranges : src.ranges;
  std::vector<Overlap> overlaps;
  for (const DimRange& own : of_src ? src.ranges : dst.ranges) {
    if (own.offset != offset) continue;
    const int64_t end = own.start + own.size;
    auto other = std::partition_point(
        others.begin(), others.end(), [&](const DimRange& range) {
          return range.start + range.size <= own.start;
        });
    for (; other != others.end() && other->start < end; ++other) {
      const int64_t start = std::max(own.start, other->start);
      const DimRange* to = of_src ? &*other : &own;
      overlaps.push_back({of_src ? &own : &*other, to, start,
                          std::min(end, other->start + other->size) - start,
                          static_cast<int>(to - dst.ranges.data())});
    }
  }
  return overlaps;
}

// Lists the regions in the box that a member has on one side.
class RegionFinder {
 public:
  RegionFinder(const Sharding& src, const Sharding& dst,
               const Geometry& geometry, Plan& plan)
      : src_(src), dst_(dst), geometry_(geometry), plan_(plan) {}

  std::vector<Region> Find(bool of_src, int member) {
    const Sharding& own = of_src ? src_ : dst_;
    overlaps_.clear();
    for (size_t d = 0; d < own.axes().size(); ++d) {
      overlaps_.push_back(
          Intersect(src_.axes()[d], dst_.axes()[d], of_src,
                    OffsetAlong(own.mesh(), own.axes()[d].mesh_dims, member)));
    }
    if (geometry_.src_member) {
      src_shape_ = src_.LocalShape(*geometry_.src_member);
      src_offset_ = OffsetAlong(src_.mesh(), geometry_.src_shard_dims,
                                *geometry_.src_member);
    }
    dst_offset_ = geometry_.dst_member ? 0 : -1;
    for (size_t d = 0; geometry_.dst_member && d < dst_.axes().size(); ++d) {
      dst_offset_ += OffsetAlong(dst_.mesh(), dst_.axes()[d].mesh_dims,
                                 *geometry_.dst_member);
    }
    std::vector<Region> regions;
    Visit({1, Piece::kWhole, Piece::kWhole, 0, 0, 0, 1, 0}, regions);
    return regions;
  }

 private:
  void Visit(Region region, std::vector<Region>& regions) {
    const size_t d = src_box_.size();
    if (d == overlaps_.size()) {
      if (region.src_offset == src_offset_)
        region.src_box = AddBox(src_box_, src_shape_);
      if (region.dst_offset == dst_offset_)
        region.dst_box = AddBox(dst_box_, geometry_.dst_shape);
      regions.push_back(region);
      return;
    }
    for (const Overlap& m : overlaps_[d]) {
      src_box_.push_back({m.src->local_start + m.start - m.src->start, m.size});
      dst_box_.push_back({m.dst->local_start + m.start - m.dst->start, m.size});
      const int64_t length = src_.axes()[d].length_at[m.src->offset];
      const auto dst_ranges = static_cast<int>(dst_.axes()[d].ranges.size());
      Visit(
          {region.count * m.size, region.src_box, region.dst_box,
           region.src_offset + m.src->offset, region.dst_offset + m.dst->offset,
           region.position * length + src_box_.back().start * region.count,
           region.box_count * length, region.ordinal * dst_ranges + m.ordinal},
          regions);
      src_box_.pop_back();
      dst_box_.pop_back();
    }
  }

  // Returns the value for Piece::box.
  uint32_t AddBox(const std::vector<Interval>& box, const Dims& shape) {
    const bool whole = std::equal(
        box.begin(), box.end(), shape.begin(),
        [](Interval part, int64_t size) { return part.size == size; });
    return whole ? Piece::kWhole : plan_.AddBox(box);
  }

  const Sharding& src_;
  const Sharding& dst_;
  const Geometry& geometry_;
  Plan& plan_;
  std::vector<std::vector<Overlap>> overlaps_;
  std::vector<Interval> src_box_;
  std::vector<Interval> dst_box_;
  Dims src_shape_;
  int src_offset_ = -1;  // Of this rank's own boxes.
  int dst_offset_ = -1;
};

void AssignRoles(const Sharding& src, const Sharding& dst, Geometry& g) {
  std::vector<int> kept_partial_dims;
  for (int m = 0; m < g.src_mesh.ndim(); ++m) {
    const Placement& placement = src.placements()[m];
    const auto* partial = std::get_if<Partial>(&placement);
    if (std::holds_alternative<Shard>(placement)) {
      g.src_shard_dims.push_back(m);
    } else if (partial == nullptr || g.src_mesh.shape()[m] == 1) {
      g.replica_dims.push_back(m);
    } else if (g.same_mesh && placement == dst.placements()[m]) {
      kept_partial_dims.push_back(m);
    } else {
      g.reduced_dims.push_back(m);
      if (g.reduce_op != ReduceOp::kMean) g.reduce_op = partial->op;
      if (partial->op == ReduceOp::kMean)
        g.divisor *= static_cast<double>(g.src_mesh.shape()[m]);
    }
  }
  for (int m = 0; m < g.dst_mesh.ndim(); ++m) {
    const Placement& placement = dst.placements()[m];
    const auto* partial = std::get_if<Partial>(&placement);
    if (std::holds_alternative<Shard>(placement) ||
        Contains(kept_partial_dims, m))
      continue;
    const bool was_sharded = g.same_mesh && Contains(g.src_shard_dims, m);
    if (partial == nullptr || g.dst_mesh.shape()[m] == 1 ||
        (!was_sharded && partial->op != ReduceOp::kSum)) {
      g.copy_dims.push_back(m);
      continue;
    }
    (was_sharded ? g.holder_keeps_dims : g.first_keeps_dims).push_back(m);
    if (partial->op == ReduceOp::kMean)
      g.factor *= static_cast<double>(g.dst_mesh.shape()[m]);
    if (g.dst_member &&
        (was_sharded || OffsetAlong(g.dst_mesh, {m}, *g.dst_member) != 0)) {
      g.fill = partial->op == ReduceOp::kMean ? ReduceOp::kSum : partial->op;
    }
  }
  if (g.src_member)
    g.kept_partial_offset =
        OffsetAlong(g.src_mesh, kept_partial_dims, *g.src_member);
}

bool IsNested(const Sharding& src, const Sharding& dst, const Geometry& g) {
  // The one rank that keeps the value would receive every part of its group.
  const bool one_receives_all =
      std::any_of(g.first_keeps_dims.begin(), g.first_keeps_dims.end(),
                  [&](int m) { return Contains(g.reduced_dims, m); });
  const auto starts_with = [](const auto& all, const auto& first) {
    return all.size() >= first.size() &&
           std::equal(first.begin(), first.end(), all.begin());
  };
  return g.same_mesh && !one_receives_all &&
         std::equal(src.axes().begin(), src.axes().end(), dst.axes().begin(),
                    [&](const Axis& from, const Axis& to) {
                      return starts_with(to.mesh_dims, from.mesh_dims) &&
                             starts_with(to.rules, from.rules);
                    });
}

// Whether, if ranks reduce what they need, the one that needs most receives no
// more than from an even reduce-scatter followed by a move.
bool ReceiversCanReduce(const Sharding& src, const Sharding& dst,
                        const Geometry& g) {
  const int64_t group = std::ssize(g.group);
  if (group <= 2) return true;
  const int64_t own_share =
      CeilDiv(dst.LargestPart(), std::ssize(g.own_replica_copies));
  const int64_t even_share = CeilDiv(src.LargestPart(), group);
  return own_share <= even_share + even_share / (group - 2);
}

// The most ranges of one dim that are equal. Each is sent its elements.
int64_t MostRepeats(const Sharding& dst) {
  int64_t most = 1;
  for (const Axis& axis : dst.axes()) {
    int64_t repeats = 1;
    for (size_t i = 1; i < axis.ranges.size(); ++i) {
      repeats =
          axis.ranges[i].start == axis.ranges[i - 1].start ? repeats + 1 : 1;
      most = std::max(most, repeats);
    }
  }
  return most;
}

// Geometry::cost. In doubles, since the worst case can overflow an int64.
int64_t CostOf(const Sharding& src, const Sharding& dst, const Geometry& g,
               const Topology& topology) {
  const auto held = static_cast<double>(src.LargestPart());
  const auto needed = static_cast<double>(dst.LargestPart());
  const auto group = static_cast<double>(g.group.size());
  auto sends = static_cast<double>(g.same_mesh && (g.nested || group == 1)
                                       ? g.own_replica_copies.size()
                                       : g.copies.size());
  if (!g.same_mesh && group == 1) {
    sends = std::ceil(sends / static_cast<double>(g.replicas.size()));
  }
  const double share = std::ceil(g.nested ? needed / sends : held / group);
  if (g.to_all) sends = topology.traits.has_all_gather ? 1 : 0;
  const double copies = sends * static_cast<double>(MostRepeats(dst));
  double cost = g.nested ? 0 : held * copies + needed;
  if (group > 1 && held > 0) {
    // Each region in a rank's share is a reduction, whose operands are aligned.
    double regions = 1;
    for (const Axis& axis : dst.axes()) {
      if (!g.nested) regions *= static_cast<double>(axis.ranges.size());
    }
    const double padding = 2 * kPackAlignment * std::min(regions, share);
    const double scratch = group * share + kPackAlignment;
    const double staged =
        std::max(held + group * share + padding, share * sends + needed);
    cost = StagingCost(staged, scratch, kScratchParts);
  }
  return std::llround(std::min(cost, 16.0 * kMaxPayloadBytes));
}

int64_t LeastRowsRegion(const Sharding& src, const Sharding& dst) {
  if (src.axes().empty()) return 0;
  int64_t row = 1;
  for (size_t d = 1; d < src.axes().size(); ++d) {
    if (src.axes()[d].ranges.size() != 1 || dst.axes()[d].ranges.size() != 1)
      return 0;
    row *= src.axes()[d].ranges[0].size;
  }
  std::vector<int64_t> cuts = {0};
  for (const Sharding* side : {&src, &dst}) {
    for (const DimRange& range : side->axes()[0].ranges)
      cuts.push_back(range.start + range.size);
  }
  std::ranges::sort(cuts);
  int64_t rows = cuts.back();
  for (size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i] > cuts[i - 1]) rows = std::min(rows, cuts[i] - cuts[i - 1]);
  }
  return rows * row;
}

bool RowsAreInRankOrder(const Sharding& side, int ranks) {
  if (side.axes().empty()) return false;
  const std::vector<DimRange>& ranges = side.axes()[0].ranges;
  int rank = 0;
  return std::ssize(ranges) == ranks &&
         std::ranges::all_of(ranges, [&](const DimRange& range) {
           return side.mesh().ranks()[range.offset] == rank++;
         });
}

}  // namespace

int Geometry::FirstReceiver(const Region& region) const {
  return region.dst_offset + kept_partial_offset +
         OffsetAlong(dst_mesh, holder_keeps_dims, region.src_offset);
}

Geometry::Geometry(const Sharding& src, const Sharding& dst,
                   const Topology& topology, Plan& plan)
    : src_mesh(src.mesh()),
      dst_mesh(dst.mesh()),
      src_member(src_mesh.IndexOf(topology.rank)),
      dst_member(dst_mesh.IndexOf(topology.rank)),
      same_mesh(src_mesh == dst_mesh) {
  AssignRoles(src, dst, *this);
  replicas = AllOffsets(src_mesh, replica_dims);
  group = AllOffsets(src_mesh, reduced_dims);
  copies = AllOffsets(dst_mesh, copy_dims);
  if (same_mesh) {
    std::vector<int> free_dims;
    int line = 0;
    for (int m : copy_dims) {
      if (!Contains(replica_dims, m)) {
        free_dims.push_back(m);
      } else if (dst_member) {
        line += OffsetAlong(dst_mesh, {m}, *dst_member);
      }
    }
    own_replica_copies = AllOffsets(dst_mesh, free_dims);
    for (int& offset : own_replica_copies) offset += line;
  }
  nested = IsNested(src, dst, *this) && ReceiversCanReduce(src, dst, *this);
  to_all = std::ssize(copies) == topology.size && replicas.size() == 1 &&
           topology.size > 1;
  has_sole_holder =
      std::all_of(src.axes().begin(), src.axes().end(),
                  [](const Axis& axis) { return axis.ranges.size() == 1; });
  cost = CostOf(src, dst, *this, topology);
  if (topology.traits.wants_few_transfers) {
    least_rows_region = LeastRowsRegion(src, dst);
    src_in_rank_order = RowsAreInRankOrder(src, topology.size);
  }

  if (dst_member) {
    dst_shape = dst.LocalShape(*dst_member);
  } else if (!dst.axes().empty()) {
    dst_shape = {0};
  }
  RegionFinder finder(src, dst, *this, plan);
  if (src_member && (!nested || group.size() > 1))
    held = finder.Find(true, *src_member);
  if (!dst_member) return;
  needed = finder.Find(false, *dst_member);
  const int first = *dst_member - OffsetAlong(dst_mesh, copy_dims, *dst_member);
  std::erase_if(needed, [&](const Region& region) {
    return FirstReceiver(region) != first;
  });
}

}  // namespace treecomm::internal
