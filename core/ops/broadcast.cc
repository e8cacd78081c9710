#include "treecomm/core/ops/broadcast.h"

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"

namespace treecomm {
namespace internal {
namespace {

// `input` reads the root's tree or, without an agreement, the `out` that stands
// for it.
absl::Status Propose(Call& call, const Tree& tree,
                     const BroadcastOptions& options, Input& input,
                     Proposal& proposal) {
  TC_RETURN_IF_ERROR(call.CheckRank("root", options.root));
  const bool is_root = call.rank() == options.root;
  if (is_root) TC_RETURN_IF_ERROR(input.Read(tree, call.input_rules()));
  TC_RETURN_IF_ERROR(
      CheckOut(options.out, is_root ? &tree : nullptr, call.location()));
  if (is_root && options.out != nullptr) {
    TC_RETURN_IF_ERROR(MatchOwnOut(tree, *options.out));
  }
  if (call.unchecked()) {
    if (!is_root && options.out == nullptr) {
      return absl::InvalidArgumentError("check=false needs an out");
    }
    if (!is_root)
      TC_RETURN_IF_ERROR(input.Read(*options.out, call.input_rules()));
    proposal.Match(input);
  } else if (is_root) {
    proposal.Show(call, input);
  } else if (options.out != nullptr) {
    proposal.statement.Expect({options.out, 1});
  }
  return absl::OkStatus();
}

// Sends the root's result into those of the others.
absl::Status Spread(Call& call, const Tree& result, int root, int64_t bytes) {
  Exchange exchange(call);
  PlanBroadcast(
      root == call.rank() ? exchange.Read(result) : exchange.Write(result),
      root, RoundsFor(bytes, call.topology()), call.topology(),
      exchange.plan());
  return exchange.Run();
}

absl::StatusOr<Tree> RunBroadcast(Call& call, const Tree& tree,
                                  const BroadcastOptions& options) {
  Input& input = call.context().input;
  Proposal proposal;
  proposal.terms.Add("root", options.root);
  proposal.verdict = Propose(call, tree, options, input, proposal);
  Agreement agreement(call);
  TC_RETURN_IF_ERROR(agreement.Reach(proposal));

  const Notice* notice = call.unchecked() ? nullptr : &agreement[options.root];
  const bool arrived =
      notice != nullptr && notice->header.has(Header::kHasPayload);
  const int64_t bytes =
      notice != nullptr ? notice->header.payload_bytes : input.payload_bytes();
  if (call.rank() == options.root) {
    TC_RETURN_IF_ERROR(agreement.CheckOuts({&tree, 1}, {}));
    TC_ASSIGN_OR_RETURN(Tree result,
                        Keep(call, input, options.out, options.copy));
    if (!arrived) TC_RETURN_IF_ERROR(Spread(call, result, options.root, bytes));
    return result;
  }
  if (call.unchecked()) {
    TC_RETURN_IF_ERROR(Spread(call, *options.out, options.root, bytes));
    return *options.out;
  }
  TC_ASSIGN_OR_RETURN(Tree result, arrived ? UnpackShown(call, *notice)
                                           : agreement.SchemaOf(options.root));
  TC_RETURN_IF_ERROR(agreement.CheckOuts({&result, 1}, OneOrNone(options.out)));
  if (!arrived) {
    TC_RETURN_IF_ERROR(GiveMemory(call, result, options.out));
    TC_RETURN_IF_ERROR(Spread(call, result, options.root, bytes));
  } else if (options.out != nullptr) {
    TC_RETURN_IF_ERROR(CopyToOut(call, result, *options.out));
  }
  return result;
}

}  // namespace
}  // namespace internal

using internal::Call;
using internal::Operation;

absl::StatusOr<Tree> Broadcast(Communicator& comm, const Tree& tree,
                               const BroadcastOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kBroadcast, options.timeout, site, options.check},
      [&](Call& call) { return internal::RunBroadcast(call, tree, options); });
}

absl::StatusOr<Prepared> PrepareBroadcast(Communicator& comm, const Tree& tree,
                                          const BroadcastOptions& options,
                                          CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kBroadcast, options.timeout, site},
      [&](Call& call) { return internal::RunBroadcast(call, tree, options); });
}

}  // namespace treecomm
