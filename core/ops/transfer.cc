#include "treecomm/core/ops/transfer.h"

#include <optional>
#include <vector>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/own_parts.h"
#include "treecomm/core/ops/internal/part_matching.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

struct TransferOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("cast", options.cast ? "true" : "false");
    proposal.options.Add("unused",
                         options.unused == Unused::kError ? "error" : "ignore");
    if (options.unused > Unused::kIgnore) {
      return absl::InvalidArgumentError("unused is none of its enum's values");
    }
    if (options.cast && !call.device().can_cast()) {
      return absl::InvalidArgumentError("this backend's device cannot cast");
    }
    TC_RETURN_IF_ERROR(own.Read(have, want, options.fills, call));
    proposal.slot.shapes = own.roster();
    proposal.slot.values = own.kinds();
    proposal.SetOuts({&own.outputs(), 1}, OutCheck::kDone);
    return absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    std::vector<PartList> lists;
    Fingerprint key = agreement.options().Hash();
    for (int rank = 0; rank < call.size(); ++rank) {
      const Part& roster = agreement[rank].parts[Part::kShapes];
      const PartList& list = lists.emplace_back(PartList{
          roster.bytes(),
          roster.entry != nullptr ? roster.key : FingerprintOf(roster.bytes()),
          agreement[rank].parts[Part::kValues].bytes()});
      key = Combine(key, list.roster_key, FingerprintOf(list.kinds));
    }
    const auto match = [&] {
      return MatchParts(lists, own.first_parts(), options, call);
    };
    // A prepared call keeps its batches, and would not need the plan again.
    const TransferPlan* plan = &uncached;
    if (call.prepares()) {
      TC_ASSIGN_OR_RETURN(uncached, match());
    } else {
      TC_ASSIGN_OR_RETURN(plan, call.Cached<TransferPlan>(key, match));
    }
    TC_ASSIGN_OR_RETURN(const Tree* inputs, work.OnDevice(call, own.inputs()));
    AppendTensors(*inputs, work.inputs());
    AppendTensors(own.outputs(), work.outputs());
    work.AddCachedPlan(plan->exchange);
    work.AddCachedPlan(plan->repeats);
    if (options.progress) work.SetProgress(&options.progress);
    return absl::OkStatus();
  }

  Call& call;
  const Parts& have;
  const Parts& want;
  const TransferOptions& options;
  OwnParts own = {};
  TransferPlan uncached = {};
};

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunCollective;
using internal::TransferOperation;

absl::Status TransferParts(Communicator& comm, const Parts& have,
                           const Parts& want, const TransferOptions& options,
                           CallSite site) {
  return RunCollective<Tree, TransferOperation>(
             comm, SpecOf(Operation::kTransfer, options, site), have, want,
             options)
      .status();
}

absl::StatusOr<Prepared> PrepareTransfer(Communicator& comm, const Parts& have,
                                         const Parts& want,
                                         const TransferOptions& options,
                                         CallSite site) {
  return RunCollective<Prepared, TransferOperation>(
      comm, SpecOf(Operation::kTransfer, options, site), have, want, options);
}

}  // namespace treecomm
