// Finds deadlocks, and says who waits for whom. Ranks are named as the world
// numbers them. The cluster's mutex is held.

#ifndef TREECOMM_SIM_DIAGNOSIS_H_
#define TREECOMM_SIM_DIAGNOSIS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "treecomm/sim/group.h"
#include "treecomm/sim/rank_state.h"

namespace treecomm::internal {

// A cycle among the parked endpoints that are `eligible`, or none. With
// `across_groups`, waiting for a rank that has a thread parked in another
// group counts as waiting for that call.
Cycle FindCycle(absl::Span<const RankState> states,
                absl::FunctionRef<bool(const Endpoint&)> eligible,
                bool across_groups);

// "rank 0 waits for ranks 2-3 in AllReduce #4 at train.cc:41"
std::string DescribeWait(const Endpoint& endpoint,
                         absl::Span<const Endpoint* const> awaited);

// Both fit on a screen at any scale.
std::string DescribeTimeout(absl::Span<const RankState> states,
                            const Endpoint& endpoint);
std::string DescribeDeadlock(absl::Span<const RankState> states,
                             const Cycle& cycle);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_DIAGNOSIS_H_
