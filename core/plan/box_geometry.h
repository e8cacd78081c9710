// How one rank's boxes meet those of the others, for one pair of shardings. It
// is the same for every tensor that is sharded alike.

#ifndef TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_
#define TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

// Where a box of the source meets one of the destination.
struct Region {
  int64_t count;  // Of elements.
  // Its place in this rank's tensors, as a Piece names it. Each is valid only
  // if this rank has that tensor's box.
  uint32_t src_box;
  uint32_t dst_box;
  // The offsets, along the sharding mesh dims, of those who hold and need it.
  int src_offset;
  int dst_offset;
  // The regions of a source box, end to end, are a run of `box_count` elements,
  // in which this one starts at `position`.
  int64_t position;
  int64_t box_count;
  int ordinal;  // Differs between neighbours, so that they take turns.
};

// Each mesh dim has one role. Of the source's: it shards; its ranks are
// replicas; or their parts are reduced. Of the destination's: it shards; all
// its ranks get a copy; or one keeps the value and the others the identity. A
// Partial that stays as it is, on the same mesh, is a lane: data never crosses
// it.
struct Geometry {
  Geometry(const Sharding& src, const Sharding& dst, const Topology& topology,
           Plan& plan);

  // The first member of the destination that gets a region.
  int FirstNeeder(const Region& region) const;

  const Mesh& src_mesh;
  const Mesh& dst_mesh;
  std::optional<int> src_member;  // This rank.
  std::optional<int> dst_member;
  bool same_mesh;

  std::vector<int> src_shard_dims;
  std::vector<int> replica_dims;
  std::vector<int> reduced_dims;
  std::vector<int> copy_dims;
  // The keeper is the rank that held the value, or else the first.
  std::vector<int> holder_keeps_dims;
  std::vector<int> first_keeps_dims;

  int lane_offset = 0;
  std::vector<int> replicas;  // Offsets along replica_dims,
  std::vector<int> group;     // along reduced_dims,
  std::vector<int> copies;    // and along copy_dims.
  // On the same mesh a needer turns to the replica in line with it. These are
  // the copies in line with this rank.
  std::vector<int> copies_in_line;

  // Whether every rank's destination lies within its own source box, so that
  // nothing moves, or only within its own group, and then evenly enough that
  // those who need a region reduce it.
  bool aligned = false;
  // Whether each region goes from its one holder, or reducer, to all ranks.
  bool to_all = false;

  ReduceOp reduce_op = ReduceOp::kSum;
  double divisor = 1;
  // What this rank's result is first filled with the identity of, and what it
  // is last multiplied by.
  std::optional<ReduceOp> fill;
  double factor = 1;

  // In the order of the whole tensor: the regions in this rank's source box,
  // and those that it needs.
  std::vector<Region> held;
  std::vector<Region> needed;

  Dims dst_shape;  // Of this rank's result.
  // The most elements that any rank stages in a round. The same on all.
  int64_t cost = 0;
  // Whether one rank holds all of the tensor.
  bool has_sole_holder = false;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_BOX_GEOMETRY_H_
