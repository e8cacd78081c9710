// Runs a call on the communicator and in the model, and compares all that the
// operations promise.
//
//   CheckCall(me, {.op = Op::kAllGather}, [](int r) { return Value(r); });
//   CheckMove(me, {.op = MoveOp::kDispatch, .whole = F32({5, 2})});

#ifndef TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_
#define TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/tests/conformance/harness.h"
#include "treecomm/tests/model/call.h"
#include "treecomm/tests/model/invoke.h"
#include "treecomm/tests/model/trial.h"

namespace treecomm::model {

// Checks all that a Trial does, and what ranks are promised together. A
// prepared call runs twice, with different elements. Returns the cost of the
// call, or of one Run.
Stats CheckScript(Rank& me, std::shared_ptr<const Script> script,
                  const Mode& mode = {}, CallSite site = {});
Stats CheckCall(Rank& me, const Call& call, const Mode& mode = {},
                CallSite site = {});
// The move's count of ranks is filled in.
Stats CheckMove(Rank& me, Move move, const Mode& mode = {}, CallSite site = {});

// CheckCall for a call in which rank r passes `input(r)`.
Stats CheckCall(Rank& me, const Call& call, absl::FunctionRef<Value(int)> input,
                const Mode& mode = {}, CallSite site = {});

// What Invoke takes for a call in which this rank passes `tree`, in an
// all-to-all to every rank. The call's own inputs are not used.
std::pair<Call, std::vector<Tree>> Uniform(const Rank& me, Call call,
                                           const Tree& tree);

// The status of such a call.
absl::Status Try(Rank& me, const Call& call, const Tree& tree,
                 const InvokeOptions& options = {});
absl::Status TryPrepare(Rank& me, const Call& call, const Tree& tree,
                        const InvokeOptions& options = {});

// A call of `op` with default options, whose root, if it has one, is `root`.
Call Rooted(Op op, int root);

// For Call::node_by_node.
bool MayAddNodeByNode(const Rank& me);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_
