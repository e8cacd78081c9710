// Takes every collective through the same steps:
//
//   admit -> Propose -> agree -> Bind -> check outs -> run or keep the work
//
// An operation supplies two of them. It is a struct whose first members are the
// Call and the operation's arguments:
//
//   struct BroadcastOperation {
//     // Checks this rank's input, and says what the other ranks must know. All
//     // of them get its error.
//     absl::Status Propose(Proposal& proposal);
//     // From what all ranks said, describes the results and how to fill them.
//     // Its error must be the same on all ranks, or else Call::Fatal.
//     absl::Status Bind(const Agreement& agreement, Work& work);
//
//     Call& call;
//     const Tree& tree;
//     const BroadcastOptions& options;
//   };

#ifndef TREECOMM_CORE_RUNTIME_DRIVER_H_
#define TREECOMM_CORE_RUNTIME_DRIVER_H_

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/protocol/out_checks.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"

namespace treecomm::internal {

// From an operation's options, which have a `timeout`, and may have a `check`.
template <typename Options>
CallSpec SpecOf(Operation operation, const Options& options, CallSite site) {
  CallSpec spec = {operation, options.timeout, site};
  if constexpr (requires { options.check; }) spec.check = options.check;
  return spec;
}

// Runs `body`, which finishes the call's work, and returns that work's results.
// Result is Tree for the only one, or null; std::vector<Tree> for all of them;
// or Prepared, which makes this a preparing call.
template <typename Result, typename Body>
absl::StatusOr<Result> RunForResult(Communicator& comm, CallSpec spec,
                                    Body body) {
  const auto& state = CommunicatorAccess::state(comm);
  std::shared_ptr<PreparedState> prepared;
  if constexpr (std::is_same_v<Result, Prepared>) {
    prepared = std::make_shared<PreparedState>();
    prepared->communicator = state;
    prepared->collective = IsCollective(spec.operation);
    spec.prepared = prepared.get();
  }
  return RunCall(*state, spec, [&](Call& call) -> absl::StatusOr<Result> {
    TC_RETURN_IF_ERROR(body(call));
    std::vector<Tree>& results = call.work().results();
    if constexpr (std::is_same_v<Result, Prepared>) {
      prepared->results = std::move(results);
      prepared->origin = call.info().ToString();
      return Prepared(std::move(prepared));
    } else if constexpr (std::is_same_v<Result, Tree>) {
      if (results.empty()) return Tree();
      return std::move(results[0]);
    } else {
      return std::move(results);
    }
  });
}

// The steps from Propose on. A call may take them more than once.
template <typename Collective, typename... Arguments>
absl::Status Drive(Call& call, Arguments&&... arguments) {
  Collective operation{call, arguments...};
  Proposal proposal;
  proposal.status = operation.Propose(proposal);
  Agreement agreement(call, call.state().protocol, proposal);
  TC_RETURN_IF_ERROR(agreement.Reach());
  Work& work = call.work();
  work.SetOuts(proposal.outs);
  TC_RETURN_IF_ERROR(operation.Bind(agreement, work));
  TC_RETURN_IF_ERROR(agreement.CheckOuts(work.results()));
  return call.FinishWork();
}

template <typename Result, typename Collective, typename... Arguments>
absl::StatusOr<Result> RunCollective(Communicator& comm, const CallSpec& spec,
                                     Arguments&&... arguments) {
  return RunForResult<Result>(comm, spec, [&](Call& call) {
    return Drive<Collective>(call, arguments...);
  });
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_DRIVER_H_
