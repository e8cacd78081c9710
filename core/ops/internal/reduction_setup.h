// What a reduction works out from a schema and its options. A repeated call
// finds it in the communicator's cache.

#ifndef TREECOMM_CORE_OPS_INTERNAL_REDUCTION_SETUP_H_
#define TREECOMM_CORE_OPS_INTERNAL_REDUCTION_SETUP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/exec/result_layout.h"
#include "treecomm/core/ops/reduce_options.h"
#include "treecomm/core/plan/reduce_plan.h"
#include "treecomm/core/protocol/shared_options.h"

namespace treecomm::internal {

// The checks that need no tree.
absl::Status CheckReduceOptions(const ReduceOptions& options);

// Adds the options that ranks must give alike. `text` is storage for one.
void AddSharedOptions(const ReduceOptions& options, std::optional<int> root,
                      std::string& text, SharedOptions& shared);

// The op of each leaf, or why one cannot have it.
absl::StatusOr<std::vector<ReduceOp>> ResolveOps(const Tree& tree,
                                                 const ReduceOptions& options);

// The weight of each leaf.
absl::StatusOr<std::vector<double>> ResolveWeights(
    const Tree& tree, const ReduceOptions& options);

// The ranks that have each tensor of a tree.
struct Contributors {
  static Contributors All(const Tree& tree, int ranks);

  std::vector<std::vector<int>> sets;
  std::vector<uint32_t> set_of_tensor;  // In canonical order.
};

struct ReductionSetup {
  static absl::StatusOr<ReductionSetup> Make(const Tree& tree,
                                             Contributors contributors,
                                             const ReduceOptions& options,
                                             const Topology& topology);

  int64_t Footprint() const {
    return HeapBytes(ops) + layout.Footprint() + result.Footprint();
  }

  std::vector<ReduceOp> ops;  // By leaf.
  ReduceLayout layout;
  // For a block of layout.result_bytes. It has null for each plain value.
  ResultLayout result;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_REDUCTION_SETUP_H_
