// Plans a large sum or mean of f16 and bf16 that adds in f32, and rounds once.
//
// A node's ranks first divide the data, and each adds up its part. Only those
// sums cross between nodes, in f32, to be divided and added again at each
// level. The results go back through the levels. With one level, this is rank
// order.
//
// The data goes in steps that fit the staging. Each step starts a round after
// the one before, so that the links within and between nodes work at once.

#ifndef TREECOMM_CORE_PLAN_HALVES_BY_LEVELS_H_
#define TREECOMM_CORE_PLAN_HALVES_BY_LEVELS_H_

#include <optional>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/reduce_layout.h"

namespace treecomm::internal {

// Every rank contributes to `packed` and `direct`, with no weight, and gets the
// result. The segments of `direct` need no staging on any rank. Nothing if the
// bound on staging is too small for any step.
std::optional<Plan> PlanHalvesByLevels(
    const ReduceLayout& layout,
    absl::Span<const ReduceLayout::Segment* const> packed,
    absl::Span<const ReduceLayout::Segment* const> direct,
    const Topology& topology);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_HALVES_BY_LEVELS_H_
