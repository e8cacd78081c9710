#include "treecomm/core/ops/call_sharded.h"

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/ops/internal/reshard_operation.h"
#include "treecomm/core/runtime/driver.h"

namespace treecomm {
namespace internal {
namespace {

absl::StatusOr<Layouts> WantedLayouts(const ShardedOperator& op, int ranks) {
  if (!op.wanted || !op.local) {
    return absl::InvalidArgumentError(
        "the operator needs both of its functions, `wanted` and `local`");
  }
  TC_RETURN_IF_ERROR(
      Annotate("the output's schema", op.output_schema.status()));
  TC_RETURN_IF_ERROR(
      Annotate("the output's layout", op.output_layout.status()));
  TC_RETURN_IF_ERROR(Annotate("the output's layout",
                              CheckWithin(op.output_layout.mesh(), ranks)));
  return op.wanted(op.output_layout);
}

absl::StatusOr<Tree> Placeholders(Call& call, const Tree& schema) {
  std::vector<Leaf> leaves(schema.leaves().size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    const auto* tensor = schema.leaves()[i].get_if<Tensor>();
    if (tensor == nullptr) continue;
    const Dims shape = tensor->ndim() == 0 ? Dims() : Dims{0};
    TC_ASSIGN_OR_RETURN(leaves[i],
                        call.Fatal(Tensor::Zeros(tensor->dtype(), shape)));
  }
  return Upload(call, schema.WithLeaves(std::move(leaves)));
}

// Reshards the arguments. Outside the output's mesh, a second result has the
// placeholders for that output.
struct CallShardedOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("the output's layout", output_name);
    proposal.match = op.output_layout.data().fingerprint;
    TC_RETURN_IF_ERROR(wanted.status());
    return reshard.Propose(proposal);
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    TC_RETURN_IF_ERROR(reshard.Bind(agreement, work));
    if (op.output_layout.mesh().contains(call.rank())) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(Tree output, Placeholders(call, op.output_schema));
    work.AddAllocatedResult(std::move(output));
    return absl::OkStatus();
  }

  Call& call;
  const Tree& args;
  const Layouts& layouts;
  const absl::StatusOr<Layouts>& wanted;
  const ShardedOperator& op;
  const Tree* global;
  const std::string output_name = CanonicalName(op.output_layout);
  const Layouts dst = wanted.value_or(Layouts());
  ReshardOperation reshard{call, args,   layouts,
                           dst,  global, {.keeps_strides = true}};
};

}  // namespace
}  // namespace internal

absl::StatusOr<Tree> CallSharded(Communicator& comm, const Tree& args,
                                 const Layouts& layouts,
                                 const ShardedOperator& op,
                                 const CallShardedOptions& options,
                                 CallSite site) {
  // The operator's functions run outside the call, so they may use `comm`.
  const absl::StatusOr<Layouts> wanted =
      internal::WantedLayouts(op, comm.size());
  TC_ASSIGN_OR_RETURN(
      std::vector<Tree> results,
      internal::RunCollective<std::vector<Tree>,
                              internal::CallShardedOperation>(
          comm, SpecOf(internal::Operation::kCallSharded, options, site), args,
          layouts, wanted, op, options.global));
  if (results.size() > 1) return std::move(results[1]);
  return op.local(results[0]);
}

}  // namespace treecomm
