// How one rank's boxes intersect those of the others, for one pair of
// shardings. It is the same for every tensor that is sharded alike.
// core/layout/mesh_data.h defines "member" and "offset".

#ifndef TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_
#define TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

// The intersection of a source box and a destination box.
struct Region {
  int64_t count;  // Of elements.
  // Piece::box for this rank's input and output. Each is valid only if the
  // region lies in that tensor.
  uint32_t src_box;
  uint32_t dst_box;
  // Of the members that hold it and that need it, along the sharding mesh dims.
  int src_offset;
  int dst_offset;
  // The regions of a source box, end to end, are a run of `box_count` elements,
  // in which this one starts at `position`.
  int64_t position;
  int64_t box_count;
  int ordinal;  // Differs between neighbours, so that they use other replicas.
};

struct Geometry {
  // Adds the boxes of its regions to `plan`.
  Geometry(const Sharding& src, const Sharding& dst, const Topology& topology,
           Plan& plan);

  // The first member of the destination that gets a region.
  int FirstReceiver(const Region& region) const;

  const Mesh& src_mesh;
  const Mesh& dst_mesh;
  std::optional<int> src_member;  // This rank.
  std::optional<int> dst_member;
  bool same_mesh;

  // Source mesh dims: those that shard, those along which ranks hold the same,
  // and those whose Partial is reduced.
  std::vector<int> src_shard_dims;
  std::vector<int> replica_dims;
  std::vector<int> reduced_dims;
  // Destination mesh dims along which all ranks get the same.
  std::vector<int> copy_dims;
  // Those with a new Partial, along which one rank gets the value and the rest
  // the identity. That rank is the one that held the value, or else the first.
  std::vector<int> holder_keeps_dims;
  std::vector<int> first_keeps_dims;
  // This rank's offset along dims whose Partial stays as it is, on the same
  // mesh. No data moves along those.
  int kept_partial_offset = 0;

  std::vector<int> replicas;  // All offsets along replica_dims,
  std::vector<int> group;     // along reduced_dims,
  std::vector<int> copies;    // and along copy_dims.
  // On the same mesh, a rank is served by the replica that has its coordinates
  // along replica_dims. These are the copies that have this rank's.
  std::vector<int> own_replica_copies;

  // Whether each rank's destination box lies within its own source box. Then
  // nothing moves or, from a Partial, the ranks that need a region reduce it.
  // False too if that would load some ranks much more than others.
  bool nested = false;
  // Whether each region goes from its one holder, or reducer, to all ranks.
  bool to_all = false;
  bool has_sole_holder = false;  // Whether one rank holds the whole tensor.

  ReduceOp reduce_op = ReduceOp::kSum;
  double divisor = 1;
  // For a new Partial: this rank first fills its result with the identity of
  // `fill`, and last multiplies it by `factor`.
  std::optional<ReduceOp> fill;
  double factor = 1;

  // In the order of the whole tensor: the regions in this rank's source box,
  // and those that it needs.
  std::vector<Region> held;
  std::vector<Region> needed;

  Dims dst_shape;  // Of this rank's result.
  // What the busiest rank uses of the staging bound, in elements.
  int64_t cost = 0;
  // Only for a transport that wants few transfers. The elements of the smallest
  // region of any rank, if all are whole rows, and otherwise zero.
  int64_t least_rows_region = 0;
  // The same. Whether rank r holds the r-th run of rows, and no other.
  bool src_in_rank_order = false;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_
