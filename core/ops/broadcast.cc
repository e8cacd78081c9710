#include "treecomm/core/ops/broadcast.h"

#include <optional>

#include "absl/status/status.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/tied_outs.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"

namespace treecomm {
namespace internal {
namespace {

struct BroadcastOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("root", options.root);
    TC_RETURN_IF_ERROR(call.CheckRank("root", options.root));
    if (is_root) TC_RETURN_IF_ERROR(call.ReadInput(tree));
    if (options.out != nullptr) {
      TC_RETURN_IF_ERROR(ties.emplace().Propose(
          call, *options.out, is_root ? &tree : nullptr, proposal));
    }
    if (is_root) TC_RETURN_IF_ERROR(MatchOwnOut(tree, options.out));
    proposal.SetOuts(OneOrNone(options.out), is_root || call.unchecked()
                                                 ? OutCheck::kDone
                                                 : OutCheck::kByFingerprint);
    if (!call.unchecked()) {
      if (is_root) proposal.SendTree(call.input());
      return absl::OkStatus();
    }
    // No schema travels, so a receiver's `out` stands for the root's tree.
    if (!is_root && options.out == nullptr) {
      return absl::InvalidArgumentError("check=false needs an out");
    }
    if (!is_root) TC_RETURN_IF_ERROR(call.ReadInput(*options.out));
    proposal.RequireSameSchema(call.input());
    return absl::OkStatus();
  }

  absl::Status Bind(Agreement& agreement, Work& work) {
    if (agreement.any_extra()) [[unlikely]] {
      if (!ties) ties.emplace();
      TC_RETURN_IF_ERROR(
          ties->Collect(call, agreement, is_root ? &tree : nullptr));
    }
    if (is_root) {
      TC_RETURN_IF_ERROR(AddInputAsResult(call, options.copy));
    } else if (call.unchecked()) {
      work.AddResult(*options.out);
    } else {
      TC_RETURN_IF_ERROR(AddReceivedResult(call, agreement[options.root]));
    }
    if (agreement.HasPayload(options.root)) return absl::OkStatus();
    // The root sends its result, which is on the device.
    const Tree& result = work.results()[0];
    Pieces pieces = is_root ? work.Read(result) : work.Write(result);
    if (agreement.any_extra()) ties->LeaveOutRepeats(pieces, !is_root, work);
    PlanBroadcast(pieces, options.root,
                  RoundsFor(TotalBytes(pieces), call.topology(), call.uncut()),
                  call.topology(), work.plan());
    return absl::OkStatus();
  }

  Call& call;
  const Tree& tree;
  const BroadcastOptions& options;
  const bool is_root = call.rank() == options.root;
  std::optional<TiedOuts> ties = {};
};

}  // namespace
}  // namespace internal

using internal::BroadcastOperation;
using internal::Operation;
using internal::RunCollective;

absl::StatusOr<Tree> Broadcast(Communicator& comm, const Tree& tree,
                               const BroadcastOptions& options, CallSite site) {
  return RunCollective<Tree, BroadcastOperation>(
      comm, SpecOf(Operation::kBroadcast, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareBroadcast(Communicator& comm, const Tree& tree,
                                          const BroadcastOptions& options,
                                          CallSite site) {
  return RunCollective<Prepared, BroadcastOperation>(
      comm, SpecOf(Operation::kBroadcast, options, site), tree, options);
}

}  // namespace treecomm
