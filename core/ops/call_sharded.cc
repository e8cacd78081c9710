#include "treecomm/core/ops/call_sharded.h"

#include <string>
#include <utility>
#include <vector>

#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/ops/reshard_call.h"
#include "treecomm/core/runtime/results.h"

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
  const bool computes = op.output_layout.mesh().contains(comm.rank());
  const auto exchange = [&](internal::Call& call) -> absl::StatusOr<Tree> {
    const Layouts dst = wanted.value_or(Layouts());
    internal::ReshardCall reshard(call, args, layouts, dst,
                                  {.keeps_strides = true});
    internal::Proposal& proposal = reshard.proposal();
    const std::string output = internal::CanonicalName(op.output_layout);
    proposal.terms.Add("the output's layout", output);
    proposal.match = op.output_layout.data().fingerprint;
    proposal.verdict = wanted.status();
    TC_ASSIGN_OR_RETURN(Tree moved, reshard.Run(options.global));
    if (computes) return moved;
    return internal::Placeholders(call, op.output_schema);
  };
  TC_ASSIGN_OR_RETURN(Tree result,
                      internal::RunCall(comm,
                                        {internal::Operation::kCallSharded,
                                         options.timeout, site, options.check},
                                        exchange));
  if (computes) return op.local(result);
  return result;
}

}  // namespace treecomm
