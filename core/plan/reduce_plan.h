// Plans a reduction. Input and output i are the layout's tensor i; an input is
// null where this rank lacks it.
//
// A small tree is gathered whole. A large one is cut into a share for each
// rank, which reduces it in rank order and passes it on. Sums that the backend
// can do are left to it, if the options allow.

#ifndef TREECOMM_CORE_PLAN_REDUCE_PLAN_H_
#define TREECOMM_CORE_PLAN_REDUCE_PLAN_H_

#include <cstdint>
#include <optional>

#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/reduce_layout.h"

namespace treecomm::internal {

struct ReducePolicy {
  std::optional<int> root;  // Unset if every rank gets the result.
  // Bit d is set if the backend may sum the DType of number d.
  uint32_t backend_dtypes = 0;
  bool weighted = false;  // Whether ranks give weights to means.
};

Plan PlanReduction(const ReduceLayout& layout, const ReducePolicy& policy,
                   const Topology& topology);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_REDUCE_PLAN_H_
