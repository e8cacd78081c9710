// Plans a reduction. Input and output i are the layout's tensor i; an input is
// null where this rank lacks it.
//
// A small tree is gathered whole. A large one is cut into a share for each
// rank, which reduces it in rank order and passes it on. Sums that the backend
// can do are left to it, if the options allow. A small tree on many ranks goes
// by levels, and so do large halves where the transport asks for it.

#ifndef TREECOMM_CORE_PLAN_REDUCE_PLAN_H_
#define TREECOMM_CORE_PLAN_REDUCE_PLAN_H_

#include <cstdint>
#include <optional>

#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/reduce_layout.h"

namespace treecomm::internal {

struct ReducePolicy {
  std::optional<int> root;  // Unset if every rank gets the result.
  Summation summation = Summation::kDefault;
  bool weighted = false;  // Whether ranks give weights to means.
  bool uncut = false;     // Whether large tensors are contiguous on every rank.
};

Plan PlanReduction(const ReduceLayout& layout, const ReducePolicy& policy,
                   const Topology& topology);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_REDUCE_PLAN_H_
