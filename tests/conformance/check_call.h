// Runs a call on the communicator and in the model, and compares all that the
// operations promise.
//
//   CheckCall(me, {.op = Op::kAllGather}, [](int rank) { return Value(rank);
//   });

#ifndef TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_
#define TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/tests/conformance/harness.h"
#include "treecomm/tests/model/call.h"
#include "treecomm/tests/model/invoke.h"

namespace treecomm::model {

enum class Out {
  kNone,
  // Strided tensors of its own, with keys in another order.
  kSeparate,
  // The input leaf at the same path wherever that fits, and else as above.
  kInPlace,
};

// How one rank makes a call. Ranks must agree on `check` and `prepared`.
struct Mode {
  Out out = Out::kNone;
  bool copy = false;
  bool check = true;
  // Prepares, and runs twice with different elements.
  bool prepared = false;
  // Of the inputs. In place or prepared, they are writable and on the device.
  PlaceOptions place = {};
};

// Checks the results' values, bits, layout, location and memory, and that
// nothing else was written. Returns the cost of the call, or of one Run.
Stats CheckCall(Rank& me, const Call& call, const Mode& mode = {},
                CallSite site = {});

// The same for a call in which rank r passes `input(r)`.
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

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_CONFORMANCE_CHECK_CALL_H_
