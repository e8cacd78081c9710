// One rank's part in moving a tree from its shardings to others: the box plan,
// and the schema of the result. Every sequence and layout operation makes one.

#ifndef TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTION_H_
#define TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/plan/box_plan.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/tree/align.h"

namespace treecomm::internal {

// Where a result's tensors are.
struct ResultOptions {
  const Tree* out = nullptr;
  bool copy = false;
  // Whether a tensor that is already in place stays as it is, even if strided.
  bool keeps_strides = false;
  // Whether `out` has a tensor of the input.
  bool in_place = false;
};

class Redistribution {
 public:
  // The task of a leaf of the result, or none if it passes through. Its
  // shardings last until Make returns.
  using TaskOf =
      absl::FunctionRef<absl::StatusOr<std::optional<BoxTask>>(uint32_t leaf)>;

  // For a result with the keys of `own`, which is this rank's tree.
  static absl::StatusOr<Redistribution> Make(const Tree& own, TaskOf task_of,
                                             const Topology& topology);
  // For a result with the keys of an alignment, whose tree `index` is `own`.
  static absl::StatusOr<Redistribution> Make(const Tree& own,
                                             const Alignment& alignment,
                                             size_t index, TaskOf task_of,
                                             const Topology& topology);

  // Without its plain values.
  const Schema& result() const { return result_; }

  // Adds the result and the plans to the call's work. `own` has the structure
  // and shapes that this was made for.
  absl::Status Bind(Call& call, const Tree& own,
                    const ResultOptions& options) const;

  int64_t Footprint() const;

 private:
  static constexpr int32_t kNone = -1;

  static absl::StatusOr<Redistribution> Make(const Tree& own,
                                             const StructurePtr& structure,
                                             std::vector<int32_t> own_leaves,
                                             TaskOf task_of,
                                             const Topology& topology);

  // Null if this rank has no tensor for that leaf of the result.
  const Tensor* SourceOf(const Tree& own, uint32_t leaf) const;
  void ShareInputs(const Tree& own, bool keeps_strides, Tree& result) const;

  Schema result_;
  std::vector<int32_t> own_leaves_;  // By leaf of the result, or kNone.
  // By leaf of `own`: whether its result is just a view of it.
  std::vector<bool> stays_;
  BoxPlan plan_;
  // It is made before the ranks know which of the two exchanges they can use.
  Plan uncut_exchange_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_REDISTRIBUTION_H_
