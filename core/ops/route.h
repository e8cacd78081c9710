// How one rank brings a tree from its shardings to others: the box plan, and
// the result that it fills. Every sequence and layout operation ends in a
// route.

#ifndef TREECOMM_CORE_OPS_ROUTE_H_
#define TREECOMM_CORE_OPS_ROUTE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "treecomm/core/plan/box_plan.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Where a route's results go.
struct Delivery {
  const Tree* out = nullptr;
  bool copy = false;
  // Whether a tensor that is already in place stays as it is, even if strided.
  bool keeps_strides = false;
};

class Route {
 public:
  // The task of a leaf of the result, or none if it passes through. Its
  // shardings last until Make returns.
  using TaskOf =
      absl::FunctionRef<absl::StatusOr<std::optional<BoxTask>>(uint32_t leaf)>;

  // For a result with the keys of `own`, which is this rank's tree.
  static absl::StatusOr<Route> Make(const Tree& own, TaskOf task_of,
                                    const Topology& topology);
  // For a result with the keys of an alignment, whose tree `index` is `own`.
  static absl::StatusOr<Route> Make(const Tree& own, const Alignment& alignment,
                                    size_t index, TaskOf task_of,
                                    const Topology& topology);

  // Without its plain values.
  const Schema& result() const { return result_; }

  // `own` has the structure and shapes that the route was made for, and `out`
  // has been checked.
  absl::StatusOr<Tree> Run(Call& call, const Tree& own,
                           const Delivery& delivery) const;

  int64_t Footprint() const;

 private:
  static constexpr int32_t kNone = -1;

  static absl::StatusOr<Route> Make(const Tree& own,
                                    const StructurePtr& structure,
                                    std::vector<int32_t> own_leaves,
                                    TaskOf task_of, const Topology& topology);

  // Null if this rank has no tensor for that leaf of the result.
  const Tensor* SourceOf(const Tree& own, uint32_t leaf) const;
  void ShareInputs(const Tree& own, bool keeps_strides, Tree& result) const;
  absl::Status SetAsideOverwritten(Call& call, const Tree& result,
                                   std::vector<const Tensor*>& inputs,
                                   Tree& copies) const;

  Schema result_;
  std::vector<int32_t> own_leaves_;  // By leaf of the result, or kNone.
  BoxPlan plan_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_ROUTE_H_
