// Reduces trees whose elements all came in the slots of the agreement, which
// needs no plan.

#ifndef TREECOMM_CORE_EXEC_PAYLOAD_REDUCER_H_
#define TREECOMM_CORE_EXEC_PAYLOAD_REDUCER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/plan/reduce_layout.h"

namespace treecomm::internal {

// It keeps its vectors between runs.
class PayloadReducer {
 public:
  // `payloads` points to each rank's packed tensors, in host memory, and is
  // overwritten. `weights` is as in a BoundPlan. `result` is on the device.
  absl::Status Run(CallContext& call, const ReduceLayout& layout,
                   absl::Span<const std::byte*> payloads,
                   absl::Span<const double> weights, std::byte* result);

 private:
  std::vector<ReduceSource> sources_;
  ReduceBatch batch_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_PAYLOAD_REDUCER_H_
