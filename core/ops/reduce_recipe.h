// All of a reduction that follows from the schema and the options, so that a
// repeated call finds it ready.

#ifndef TREECOMM_CORE_OPS_REDUCE_RECIPE_H_
#define TREECOMM_CORE_OPS_REDUCE_RECIPE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/ops/reduce.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/reduce_layout.h"
#include "treecomm/core/runtime/stencil.h"

namespace treecomm::internal {

// The checks that need no tree.
absl::Status CheckReduceOptions(const ReduceOptions& options);

// The subtree ops in a form that does not depend on their order.
std::string DescribeSubtreeOps(const ReduceOptions& options);

// The op of each leaf, or why one cannot have it.
absl::StatusOr<std::vector<ReduceOp>> ResolveOps(const Tree& tree,
                                                 const ReduceOptions& options);

// Who has each tensor of a tree, in canonical order.
struct Teams {
  static Teams Everyone(const Tree& tree, int ranks);

  std::vector<std::vector<int>> members;
  std::vector<uint32_t> of_tensor;
};

class ReduceRecipe {
 public:
  // `root` is unset if every rank gets the result.
  static absl::StatusOr<ReduceRecipe> Make(const Tree& tree, Teams teams,
                                           const ReduceOptions& options,
                                           std::optional<int> root,
                                           const Topology& topology);

  const ReduceLayout& layout() const { return layout_; }
  ReduceOp op(uint32_t leaf) const { return ops_[leaf]; }

  // For a block of layout().result_bytes. It has null for each plain value.
  const Stencil& result() const { return result_; }

  // Made on first use.
  const Plan& ExchangePlan(bool weighted, const Topology& topology);

  int64_t Footprint() const;

 private:
  ReduceRecipe(std::vector<ReduceOp> ops, ReduceLayout layout)
      : ops_(std::move(ops)), layout_(std::move(layout)) {}

  std::vector<ReduceOp> ops_;
  ReduceLayout layout_;
  Stencil result_;
  std::optional<int> root_;
  uint32_t backend_dtypes_ = 0;
  int ranks_ = 1;
  std::optional<Plan> exchange_plans_[2];
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_REDUCE_RECIPE_H_
