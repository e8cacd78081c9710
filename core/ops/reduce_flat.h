// Reduces a tree whose payloads all came with the agreement, and so needs no
// plan.

#ifndef TREECOMM_CORE_OPS_REDUCE_FLAT_H_
#define TREECOMM_CORE_OPS_REDUCE_FLAT_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/plan/reduce_layout.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

// `flats` has each rank's packed tensors, in host memory, and is overwritten.
// `weights` is empty if all are 1. `result` is a block on the device.
absl::Status ReduceFlatBuffers(Call& call, const ReduceLayout& layout,
                               absl::Span<const std::byte*> flats,
                               absl::Span<const double> weights,
                               std::byte* result);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_REDUCE_FLAT_H_
