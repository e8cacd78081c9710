// The operation behind Reshard, Collect and CallSharded. Global shapes are
// either declared, or inferred from the parts of all ranks.

#ifndef TREECOMM_CORE_OPS_INTERNAL_RESHARD_OPERATION_H_
#define TREECOMM_CORE_OPS_INTERNAL_RESHARD_OPERATION_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/ops/internal/layout_check.h"
#include "treecomm/core/ops/internal/rank_parts.h"
#include "treecomm/core/ops/internal/redistributor.h"

namespace treecomm::internal {

class ReshardOperation {
 public:
  // `global` may be null.
  ReshardOperation(Call& call, const Tree& tree, const Layouts& src,
                   const Layouts& dst, const Tree* global,
                   const ResultOptions& result,
                   Summation summation = Summation::kDefault)
      : call_(call),
        tree_(tree),
        global_(global),
        summation_(summation),
        layouts_(call, src, dst),
        redistributor_(call, tree, result) {}

  absl::Status Propose(Proposal& proposal);
  absl::Status Bind(const Agreement& agreement, Work& work);

 private:
  absl::Status ProposeDeclared(Proposal& proposal);
  absl::StatusOr<Redistribution> PlanDeclared(
      const Assignment& assignment) const;
  absl::Status SendOwnSchema(Proposal& proposal);
  absl::StatusOr<Redistribution> PlanInferred(
      const RankParts& parts, const Tree& examples,
      const Assignment& assignment) const;

  Call& call_;
  const Tree& tree_;
  const Tree* const global_;
  const Summation summation_;
  LayoutCheck layouts_;
  Redistributor redistributor_;
  ByteWriter sent_values_;
};

// The task of moving a tensor of the shape of `whole` between two layouts.
absl::StatusOr<std::optional<BoxTask>> TaskFor(
    const Tensor& whole, const Assignment::Ends& ends, ShardingPool& pool,
    Summation summation = Summation::kDefault);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_RESHARD_OPERATION_H_
