// Sets what all ranks have beside what they want, and plans the transfer if the
// two fit.

#ifndef TREECOMM_CORE_OPS_INTERNAL_PART_MATCHING_H_
#define TREECOMM_CORE_OPS_INTERNAL_PART_MATCHING_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/ops/internal/part_lists.h"
#include "treecomm/core/ops/transfer.h"
#include "treecomm/core/plan/transfer_plan.h"

namespace treecomm::internal {

// `lists` has one for each rank, and `own` is by entry of this rank's roster.
// An error is the same on all ranks, or else fatal.
absl::StatusOr<TransferPlan> MatchParts(absl::Span<const PartList> lists,
                                        absl::Span<const FirstParts> own,
                                        const TransferOptions& options,
                                        const CallContext& call);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_PART_MATCHING_H_
