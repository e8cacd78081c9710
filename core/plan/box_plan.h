// The one planner behind scatter, gather, Ulysses and resharding. It intersects
// the boxes that ranks hold with those that they need, for one rank only.
//
// Without a Partial source, each part that a rank lacks comes from one holder.
// With one, the ranks whose parts add up each reduce a share, and pass it on to
// those that need it. A large reduce-scatter is left to a backend that can sum.

#ifndef TREECOMM_CORE_PLAN_BOX_PLAN_H_
#define TREECOMM_CORE_PLAN_BOX_PLAN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

// Input and output i of the plans are the tensors of task i. Tasks that are
// sharded alike should share their Sharding objects, which saves time.
struct BoxTask {
  DType dtype;
  const Sharding* src;
  const Sharding* dst;
  Summation summation = Summation::kDefault;
};

struct BoxPlan {
  struct Result {
    Dims shape;  // A placeholder's, outside the destination mesh.
    // Set if the result is just a box of the input, and so may share its
    // memory. The value is a Piece::box of `exchange`.
    std::optional<uint32_t> view;
  };

  int64_t Footprint() const {
    return fill.Footprint() + exchange.Footprint() + scale.Footprint() +
           HeapBytes(results);
  }

  std::vector<Result> results;
  // They run in this order. Only `exchange` has messages: For a Partial
  // destination, `fill` writes identities, and `scale` multiplies the value so
  // that the mean over ranks gives it back. Each alone may stage up to the
  // bound, so they must not hold separate staging buffers at once.
  Plan fill;
  Plan exchange;
  Plan scale;
  // Whether an uncut plan would take fewer rounds. The same on all ranks.
  bool gains_if_uncut = false;
};

// The meshes lie within the communicator, and CheckPartials holds. `uncut` says
// that large tensors are contiguous on every rank.
BoxPlan PlanBoxes(absl::Span<const BoxTask> tasks, const Topology& topology,
                  bool uncut = false);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_BOX_PLAN_H_
