#include "treecomm/tests/conformance/check_call.h"

#include <string>
#include <utility>

namespace treecomm::model {
namespace {

// Every rank calls it, whether or not its own result was `right`.
void CheckTogether(Rank& me, const Trial& trial, bool right, CallSite site) {
  const Script& script = trial.script();
  if (!script.traits().has_joint_promise) return;
  const Tree mine =
      Tree::List({right, trial.cost().bytes_received, trial.results()[0]});
  std::vector<Value> results;
  int64_t bytes = 0;
  for (const Tree& theirs : me.Must(Gather(me.comm(), mine), site)) {
    if (!me.Must(theirs[0].as<bool>(), site)) return;
    bytes += me.Must(theirs[1].as<int64_t>(), site);
    results.push_back(me.Must(Read(me.comm(), theirs[2]), site));
  }
  if (results.empty()) return;
  me.ExpectBetween("bytes that all ranks received", bytes, 0,
                   script.traits().most_bytes, site);
  const std::string difference = script.JointDifference(results);
  me.Expect(difference.empty(), "the results fit together, but " + difference,
            site);
}

}  // namespace

bool MayAddNodeByNode(const Rank& me) {
  const int neighbours = static_cast<int>(me.comm().neighbours().size());
  return neighbours > 0 && neighbours < me.size() - 1 &&
         me.comm().backend() != "gloo";
}

Stats CheckScript(Rank& me, std::shared_ptr<const Script> script,
                  const Mode& mode, CallSite site) {
  absl::StatusOr<Trial> trial =
      Trial::Create(me.comm(), script, mode, me.random());
  if (!me.ExpectOk(trial.status(), site) ||
      !me.ExpectOk(trial->Start(), site)) {
    return {};
  }
  const bool right = me.ExpectOk(trial->Check(), site);
  if (!mode.prepared) CheckTogether(me, *trial, right, site);
  for (int run = 0; mode.prepared && run < 2; ++run) {
    if (run > 0) {
      Random shared(script->traits().name);
      me.ExpectOk(trial->Refill(script->Refilled(shared)), site);
    }
    if (!me.ExpectOk(trial->Run(), site)) return {};
    CheckTogether(me, *trial, me.ExpectOk(trial->Check(), site), site);
  }
  return trial->cost();
}

Stats CheckMove(Rank& me, Move move, const Mode& mode, CallSite site) {
  move.ranks = me.size();
  return CheckScript(me, ScriptOf(std::move(move)), mode, site);
}

std::pair<Call, std::vector<Tree>> Uniform(const Rank& me, Call call,
                                           const Tree& tree) {
  call.inputs.resize(me.size());
  const int count = call.op == Op::kAllToAll ? me.size() : 1;
  return {std::move(call), std::vector<Tree>(count, tree)};
}

Stats CheckCall(Rank& me, const Call& call, const Mode& mode, CallSite site) {
  Call known = call;
  known.node_by_node = MayAddNodeByNode(me);
  return CheckScript(me, ScriptOf(std::move(known)), mode, site);
}

Stats CheckCall(Rank& me, const Call& call, absl::FunctionRef<Value(int)> input,
                const Mode& mode, CallSite site) {
  return CheckCall(me, WithInputs(call, me.size(), input), mode, site);
}

absl::Status Try(Rank& me, const Call& call, const Tree& tree,
                 const InvokeOptions& options) {
  const auto [sized, trees] = Uniform(me, call, tree);
  return Invoke(me.comm(), sized, trees, options).status();
}

absl::Status TryPrepare(Rank& me, const Call& call, const Tree& tree,
                        const InvokeOptions& options) {
  const auto [sized, trees] = Uniform(me, call, tree);
  return Prepare(me.comm(), sized, trees, options).status();
}

Call Rooted(Op op, int root) {
  return {.op = op, .root = HasRoot(op) ? root : 0};
}

}  // namespace treecomm::model
