// A Call or a Move behind one interface: what each rank passes, how it makes
// the call, and all that it is promised.
//
//   std::shared_ptr<const Script> script = ScriptOf(move);
//   Role mine = script->RoleOf(comm.rank());
//
// A script is immutable, so ranks that are threads may share one.

#ifndef TREECOMM_TESTS_MODEL_SCRIPT_H_
#define TREECOMM_TESTS_MODEL_SCRIPT_H_

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/model/call.h"
#include "treecomm/tests/model/generate.h"
#include "treecomm/tests/model/invoke.h"
#include "treecomm/tests/model/move.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::model {

inline constexpr int64_t kAnyBytes = std::numeric_limits<int64_t>::max();

struct Role {
  std::vector<Value> inputs = {};
  std::vector<Value> results = {};
  // Whether it can ask for an `out` or a copy.
  bool chooses_memory = true;
  bool needs_out_if_unchecked = false;
  bool only_writes_out = false;  // It must have one, and returns nothing.
  bool never_shares = false;
  bool may_keep_strides = false;
  // For a result, the input whose leaves have the same paths.
  std::map<int, int> input_of = {};
  // Result `own` is one run of that input at `runs`, and that input at `kept`.
  int own = -1;
  std::set<Path> runs = {};
  std::set<Path> kept = {};
  // The payload that it may receive.
  int64_t least_bytes = 0;
  int64_t most_bytes = kAnyBytes;
};

class Script {
 public:
  struct Traits {
    std::string name;
    bool can_prepare = false;
    bool can_skip_check = false;
    // Whether there is more to check than each Role says: JointDifference, and
    // the most payload that all ranks may receive together.
    bool has_joint_promise = false;
    int64_t most_bytes = kAnyBytes;
  };

  explicit Script(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Script() = default;

  const Traits& traits() const { return traits_; }

  virtual Role RoleOf(int rank) const = 0;

  virtual absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>& trees, Random& random,
      const InvokeOptions& options) const = 0;

  // These three are for a script that can be prepared.
  virtual absl::StatusOr<Prepared> Prepare(Communicator& comm,
                                           const std::vector<Tree>& trees,
                                           Random& random,
                                           const InvokeOptions& options) const;
  virtual std::vector<Tree> ResultsOf(const Prepared& prepared) const;
  // The same with other elements in every tensor.
  virtual std::shared_ptr<const Script> Refilled(Random& random) const;

  // Given the first result of every rank, where they do not fit together; or
  // else nothing.
  virtual std::string JointDifference(const std::vector<Value>& results) const;

 private:
  Traits traits_;
};

std::shared_ptr<const Script> ScriptOf(Call call);
std::shared_ptr<const Script> ScriptOf(Move move);

// Every Op, then every MoveOp, and then the transfer, has a number.
inline constexpr int kTransfer = std::size(kAllOps) + kNumMoveOps;
inline constexpr int kNumOperations = kTransfer + 1;

// Those that all its scripts share: the name, and the ways to call it.
Script::Traits TraitsOf(int operation);

std::shared_ptr<const Script> RandomScript(int operation, int ranks,
                                           Random& random,
                                           const TreeOptions& options = {});

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_SCRIPT_H_
