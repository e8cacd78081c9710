#include "treecomm/tests/model/script.h"

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/model/generate_move.h"
#include "treecomm/tests/model/invoke_move.h"
#include "treecomm/tests/model/transfer.h"

namespace treecomm::model {
namespace {

constexpr int kNumOps = std::size(kAllOps);

Script::Traits TraitsOfCall(const Call& call) {
  Script::Traits traits = TraitsOf(static_cast<int>(call.op));
  // Where the model leaves some room, ranks must still agree.
  traits.has_joint_promise =
      call.op == Op::kAllReduce && TensorBytes(call.inputs[0][0]) > 4096;
  return traits;
}

Script::Traits TraitsOfMove(const Move& move, const Outcome& outcome) {
  Script::Traits traits = TraitsOf(kNumOps + static_cast<int>(move.op));
  traits.has_joint_promise = outcome.has_partial;
  traits.most_bytes = outcome.most_bytes;
  return traits;
}

class CallScript final : public Script {
 public:
  explicit CallScript(Call call)
      : Script(TraitsOfCall(call)), call_(std::move(call)) {}

  Role RoleOf(int rank) const override {
    const Op op = call_.op;
    Role role = {
        .inputs = call_.inputs[rank],
        .results = Expected(call_, rank),
        .chooses_memory = call_.receives(rank),
        .needs_out_if_unchecked = op == Op::kAllGather ||
                                  (op == Op::kBroadcast && rank != call_.root),
        .never_shares = IsReduction(op)};
    const bool gathers = op == Op::kAllGather || op == Op::kGather;
    for (int i = 0; i < std::ssize(role.results); ++i) {
      if (gathers && i != rank) continue;
      role.input_of[i] = op == Op::kAllToAll ? i : 0;
      if (!StaysOn(rank, i)) continue;
      role.own = i;
      ForEachNode(role.results[i], [&](const Path& path, Value& node) {
        if (node.is_tensor()) role.runs.insert(path);
      });
    }
    return role;
  }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>& trees, Random&,
      const InvokeOptions& options) const override {
    return model::Invoke(comm, call_, trees, options);
  }

  absl::StatusOr<Prepared> Prepare(
      Communicator& comm, const std::vector<Tree>& trees, Random&,
      const InvokeOptions& options) const override {
    return model::Prepare(comm, call_, trees, options);
  }

  std::vector<Tree> ResultsOf(const Prepared& prepared) const override {
    return model::ResultsOf(call_, prepared);
  }

  std::shared_ptr<const Script> Refilled(Random& random) const override {
    Call call = call_;
    for (std::vector<Value>& trees : call.inputs) {
      for (Value& tree : trees) tree = model::Refilled(std::move(tree), random);
    }
    return ScriptOf(std::move(call));
  }

  std::string JointDifference(
      const std::vector<Value>& results) const override {
    const Value first = Sorted(results[0]);
    for (size_t r = 1; r < results.size(); ++r) {
      const std::string found = Difference(Sorted(results[r]), first);
      if (found.empty()) continue;
      return absl::StrCat("rank ", r, " differs from rank 0 ", found);
    }
    return "";
  }

 private:
  // Whether result `index` is the rank's own input, unchanged.
  bool StaysOn(int rank, int index) const {
    if (IsReduction(call_.op)) return false;
    if (call_.op == Op::kBroadcast) return rank == call_.root;
    if (call_.op == Op::kConcat) return call_.size() == 1;
    if (call_.op == Op::kSendRecv) return call_.src(rank) == rank;
    return index == rank;
  }

  Call call_;
};

class MoveScript final : public Script {
 public:
  MoveScript(Move&& move, Outcome&& outcome)
      : Script(TraitsOfMove(move, outcome)),
        move_(std::move(move)),
        outcome_(std::move(outcome)) {}

  Role RoleOf(int rank) const override {
    const Outcome::OfRank& mine = outcome_.ranks[rank];
    const bool collects =
        move_.op != MoveOp::kCollect || move_.root.value_or(rank) == rank;
    return {.inputs = {mine.input},
            .results = {mine.result},
            .chooses_memory = collects && move_.op != MoveOp::kCallSharded,
            .may_keep_strides = KeepsStrides(move_.op),
            .input_of = {{0, 0}},
            .own = 0,
            .runs = mine.runs,
            .kept = mine.kept,
            .least_bytes = mine.least_bytes,
            .most_bytes = mine.most_bytes};
  }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>& trees, Random& random,
      const InvokeOptions& options) const override {
    TC_ASSIGN_OR_RETURN(Tree result,
                        model::Invoke(comm, move_, trees[0], random, options));
    return std::vector<Tree>{std::move(result)};
  }

  absl::StatusOr<Prepared> Prepare(
      Communicator& comm, const std::vector<Tree>& trees, Random& random,
      const InvokeOptions& options) const override {
    return model::Prepare(comm, move_, trees[0], random, options);
  }

  std::shared_ptr<const Script> Refilled(Random& random) const override {
    Move move = move_;
    move.whole = model::Refilled(std::move(move.whole), random);
    return ScriptOf(std::move(move));
  }

  std::string JointDifference(
      const std::vector<Value>& results) const override {
    return PartialDifference(move_, outcome_, results);
  }

 private:
  Move move_;
  Outcome outcome_;
};

}  // namespace

absl::StatusOr<Prepared> Script::Prepare(Communicator&,
                                         const std::vector<Tree>&, Random&,
                                         const InvokeOptions&) const {
  return absl::InternalError(traits_.name + " has no prepared form");
}

std::vector<Tree> Script::ResultsOf(const Prepared& prepared) const {
  return {prepared.result()};
}

std::shared_ptr<const Script> Script::Refilled(Random&) const {
  return nullptr;
}

std::string Script::JointDifference(const std::vector<Value>&) const {
  return "";
}

std::shared_ptr<const Script> ScriptOf(Call call) {
  return std::make_shared<CallScript>(std::move(call));
}

std::shared_ptr<const Script> ScriptOf(Move move) {
  Outcome outcome = Play(move);
  return std::make_shared<MoveScript>(std::move(move), std::move(outcome));
}

Script::Traits TraitsOf(int operation) {
  if (operation == kTransfer) return TraitsOfTransfer();
  if (operation < kNumOps) {
    const Op op = kAllOps[operation];
    return {OpName(op), /*can_prepare=*/true, CanSkipCheck(op)};
  }
  const auto op = static_cast<MoveOp>(operation - kNumOps);
  return {OpName(op), CanPrepare(op), CanSkipCheck(op)};
}

std::shared_ptr<const Script> RandomScript(int operation, int ranks,
                                           Random& random,
                                           const TreeOptions& options) {
  if (operation == kTransfer)
    return ScriptOf(RandomShipment(ranks, random, options));
  if (operation < kNumOps) {
    Call call = RandomCall(kAllOps[operation], ranks, random, options);
    call.node_by_node = options.node_by_node;
    return ScriptOf(std::move(call));
  }
  return ScriptOf(RandomMove(static_cast<MoveOp>(operation - kNumOps), ranks,
                             random, options));
}

}  // namespace treecomm::model
