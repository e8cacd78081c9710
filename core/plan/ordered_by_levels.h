// Plans the reduction of a small tree on many ranks, in rank order.
//
// Each rank reduces a share of the packed tree. The contributions reach it
// through the levels, unreduced, and the result goes back the same way. A rank
// so sends the tree about once for each level, whatever the number of ranks.

#ifndef TREECOMM_CORE_PLAN_ORDERED_BY_LEVELS_H_
#define TREECOMM_CORE_PLAN_ORDERED_BY_LEVELS_H_

#include <optional>

#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/reduce_layout.h"

namespace treecomm::internal {

// A rank without `gets_result` passes the result on from scratch. Nothing if
// staging would pass the bound.
std::optional<Plan> PlanOrderedByLevels(const ReduceLayout& layout,
                                        bool gets_result,
                                        const Topology& topology);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_ORDERED_BY_LEVELS_H_
