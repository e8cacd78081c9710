#include "treecomm/tests/model/invoke.h"

#include <optional>
#include <utility>

namespace treecomm::model {
namespace {

// The options of every operation, of which a call uses one.
struct AllOptions {
  BroadcastOptions broadcast;
  ReduceOptions reduce;
  GatherOptions gather;
  ConcatOptions concat;
  AllToAllOptions all_to_all;
  RecvOptions recv;
};

AllOptions OptionsOf(const Call& call, int rank, const InvokeOptions& options) {
  const auto& [outs, copy, check, timeout] = options;
  const Tree* out = outs == nullptr ? nullptr : outs->data();
  const std::optional<double> weight =
      call.weights.empty() ? std::nullopt : call.weights[rank];
  return {.broadcast = {call.root, out, copy, check, timeout},
          .reduce = {call.reduce_op, call.subtree_ops, weight, call.missing,
                     call.summation, call.root, out, check, timeout},
          .gather = {call.root, outs, copy, check, timeout},
          .concat = {call.dim, out, copy, timeout},
          .all_to_all = {outs, copy, timeout},
          .recv = {out, copy, timeout}};
}

absl::StatusOr<std::vector<Tree>> AsVector(absl::StatusOr<Tree> tree) {
  if (!tree.ok()) return tree.status();
  std::vector<Tree> trees;
  trees.push_back(*std::move(tree));
  return trees;
}

}  // namespace

absl::StatusOr<std::vector<Tree>> Invoke(Communicator& comm, const Call& call,
                                         const std::vector<Tree>& trees,
                                         const InvokeOptions& options) {
  const int rank = comm.rank();
  const AllOptions all = OptionsOf(call, rank, options);
  switch (call.op) {
    case Op::kBroadcast:
      return AsVector(Broadcast(comm, trees[0], all.broadcast));
    case Op::kAllReduce:
      return AsVector(AllReduce(comm, trees[0], all.reduce));
    case Op::kReduce:
      return AsVector(Reduce(comm, trees[0], all.reduce));
    case Op::kAllGather:
      return AllGather(comm, trees[0], all.gather);
    case Op::kGather:
      return Gather(comm, trees[0], all.gather);
    case Op::kConcat:
      return AsVector(AllGatherConcat(comm, trees[0], all.concat));
    case Op::kAllToAll:
      return AllToAll(comm, trees, all.all_to_all);
    case Op::kSendRecv:
      break;
  }
  return AsVector(
      SendRecv(comm, trees[0], call.dst(rank), call.src(rank), all.recv));
}

absl::StatusOr<Prepared> Prepare(Communicator& comm, const Call& call,
                                 const std::vector<Tree>& trees,
                                 const InvokeOptions& options) {
  const int rank = comm.rank();
  const AllOptions all = OptionsOf(call, rank, options);
  switch (call.op) {
    case Op::kBroadcast:
      return PrepareBroadcast(comm, trees[0], all.broadcast);
    case Op::kAllReduce:
      return PrepareAllReduce(comm, trees[0], all.reduce);
    case Op::kReduce:
      return PrepareReduce(comm, trees[0], all.reduce);
    case Op::kAllGather:
      return PrepareAllGather(comm, trees[0], all.gather);
    case Op::kGather:
      return PrepareGather(comm, trees[0], all.gather);
    case Op::kConcat:
      return PrepareAllGatherConcat(comm, trees[0], all.concat);
    case Op::kAllToAll:
      return PrepareAllToAll(comm, trees, all.all_to_all);
    case Op::kSendRecv:
      break;
  }
  return PrepareSendRecv(comm, trees[0], call.dst(rank), call.src(rank),
                         all.recv);
}

std::vector<Tree> ResultsOf(const Call& call, const Prepared& prepared) {
  if (call.op == Op::kReduce) return {prepared.result()};
  return {prepared.results().begin(), prepared.results().end()};
}

}  // namespace treecomm::model
