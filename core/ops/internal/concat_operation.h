// The steps of AllGatherConcat, which Undispatch takes too for lists of rows.

#ifndef TREECOMM_CORE_OPS_INTERNAL_CONCAT_OPERATION_H_
#define TREECOMM_CORE_OPS_INTERNAL_CONCAT_OPERATION_H_

#include "absl/status/status.h"
#include "treecomm/core/ops/concat.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

// Adds one result to the call's work, and finishes that.
absl::Status DriveConcat(Call& call, const Tree& tree,
                         const ConcatOptions& options);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_CONCAT_OPERATION_H_
