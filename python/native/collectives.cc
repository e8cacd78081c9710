// The operations that move or combine whole trees.

#include <functional>
#include <optional>
#include <utility>

#include "treecomm/core/treecomm.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

nb::object CallBroadcast(Invocation& call, Object tree, int root, Object out,
                         bool copy, bool check) {
  call.converter().EncodeValues();
  BroadcastOptions options = {root, call.Out(out), copy, check, call.timeout()};
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.Run(Broadcast, PrepareBroadcast, input, options);
}

// From a name, or from a tree of names that is a prefix of the input.
void ReadOps(Object op, Path& path, ReduceOptions& options) {
  CheckDepth(path.size());
  const auto read_child = [&](Key key, Object child) {
    path.push_back(std::move(key));
    ReadOps(child, path, options);
    path.pop_back();
  };
  if (!PyUnicode_Check(op.ptr()) && ForEachChild(op, read_child)) return;
  if (path.empty()) {
    options.op = ToReduceOp(op);
  } else {
    options.subtree_ops.emplace_back(path, ToReduceOp(op));
  }
}

ReduceOptions ToReduceOptions(Invocation& call, Object op, Object weight,
                              Object missing, bool deterministic,
                              bool fast_halves, bool any_order, Object out,
                              bool check) {
  ReduceOptions options = {.check = check, .timeout = call.timeout()};
  call.Parse("op", [&] {
    Path path;
    ReadOps(op, path, options);
  });
  if (!weight.is_none()) {
    call.Parse("weight", [&] { options.weight = ToDouble(weight); });
  }
  call.Parse("missing", [&] {
    options.missing = ToEnum<Missing>(missing, {"error", "skip"});
  });
  options.summation = call.ToSummation(deterministic, fast_halves, any_order);
  options.out = call.Out(out);
  return options;
}

nb::object CallAllReduce(Invocation& call, Object tree, Object op,
                         Object weight, Object missing, bool deterministic,
                         bool fast_halves, bool any_order, Object out,
                         bool check) {
  const ReduceOptions options =
      ToReduceOptions(call, op, weight, missing, deterministic, fast_halves,
                      any_order, out, check);
  return call.Run(AllReduce, PrepareAllReduce, call.Input(tree), options);
}

nb::object CallReduce(Invocation& call, Object tree, Object op, Object weight,
                      Object missing, int root, bool deterministic,
                      bool fast_halves, bool any_order, Object out,
                      bool check) {
  ReduceOptions options =
      ToReduceOptions(call, op, weight, missing, deterministic, fast_halves,
                      any_order, out, check);
  options.root = root;
  return call.Run(Reduce, PrepareReduce, call.Input(tree), options);
}

nb::object CallAllGather(Invocation& call, Object tree, Object out, bool copy,
                         bool check) {
  call.converter().EncodeValues();
  const GatherOptions options = {0, call.Outs(out), copy, check,
                                 call.timeout()};
  return call.Run(AllGather, PrepareAllGather, call.Input(tree), options);
}

nb::object CallGather(Invocation& call, Object tree, int root, Object out,
                      bool copy) {
  call.converter().EncodeValues();
  const GatherOptions options = {
      root, root == call.comm().rank() ? call.Outs(out) : nullptr, copy, true,
      call.timeout()};
  return call.Run(Gather, PrepareGather, call.Input(tree), options);
}

nb::object CallConcat(Invocation& call, Object tree, int dim, Object out,
                      bool copy) {
  call.converter().EncodeValues();
  const ConcatOptions options = {dim, call.Out(out), copy, call.timeout()};
  if (const std::optional<Tree> input =
          call.Differentiable(tree, out, /*may_lack=*/true)) {
    return call.Run(AllGatherConcat, PrepareAllGatherConcat, *input, options);
  }
  return call.WithGradients("all_gather_concat", tree, "dim"_a = dim,
                            "out"_a = out, "copy"_a = copy);
}

nb::object CallAllToAll(Invocation& call, Object trees, Object out, bool copy) {
  call.converter().EncodeValues();
  const AllToAllOptions options = {call.Outs(out), copy, call.timeout()};
  return call.Run(AllToAll, PrepareAllToAll, call.Inputs(trees), options);
}

nb::object CallSend(Invocation& call, Object tree, int dst) {
  call.converter().EncodeValues();
  return call.Call(Send, Unflatten(), call.Input(tree), dst,
                   SendOptions{call.timeout()});
}

nb::object CallRecv(Invocation& call, int src, Object out) {
  const RecvOptions options = {call.Out(out), false, call.timeout()};
  return call.Call(Recv, Unflatten(), src, options);
}

nb::object CallSendRecv(Invocation& call, Object tree, int dst, int src,
                        Object out, bool copy) {
  call.converter().EncodeValues();
  const RecvOptions options = {call.Out(out), copy, call.timeout()};
  return call.Run(SendRecv, PrepareSendRecv, call.Input(tree), dst, src,
                  options);
}

nb::object CallSplit(Invocation& call, Object color, int64_t key) {
  call.RaiseIfRefused();
  std::optional<int64_t> number;
  if (!color.is_none()) number = ToInteger(color);
  std::optional<Communicator> made =
      call.Wait(Split, number, SplitOptions{key, call.timeout()});
  if (!made) return nb::none();
  return nb::cast(call.self().Derive(*std::move(made)));
}

nb::object CallDuplicate(Invocation& call) {
  call.RaiseIfRefused();
  return nb::cast(call.self().Derive(
      call.Wait(Duplicate, DuplicateOptions{call.timeout()})));
}

nb::object CallBarrier(Invocation& call) {
  call.RaiseIfRefused();
  return call.Call(Barrier, Unflatten(), BarrierOptions{call.timeout()});
}

nb::object CallSynchronize(Invocation& call) {
  call.RaiseIfRefused();
  call.Wait(std::mem_fn(&Communicator::Synchronize), call.timeout());
  return nb::none();
}

nb::object CallToHost(Invocation& call, Object tree) {
  return call.converter().Unflatten(
      call.Wait(ToHost, call.Input(tree), ToHostOptions{call.timeout()}));
}

nb::object CallToDevice(const PythonCommunicator& comm, Object tree) {
  Invocation call(comm, Py_None);
  return call.converter().Unflatten(call.Wait(ToDevice, call.Input(tree)));
}

}  // namespace

void DefineCollectives(CommunicatorType& type) {
  using enum Forms;
  const nb::kw_only keywords;
  const auto tree = "tree"_a.none();
  const auto root = "root"_a = 0;
  const auto out = "out"_a = nb::none();
  const auto copy = "copy"_a = false;
  const auto check = "check"_a = true;
  const auto op = "op"_a.none() = "sum";
  const auto weight = "weight"_a = nb::none();
  const auto missing = "missing"_a.none() = "error";
  const auto deterministic = "deterministic"_a = false;
  const auto fast_halves = "fast_halves"_a = false;
  const auto any_order = "any_order"_a = false;

  DefineOperation(
      type, "broadcast", kAlsoPrepared, CallBroadcast,
      "The root's tree, detached. What other ranks pass is ignored.",
      "tree"_a = nb::none(), root, keywords, out, copy, check);
  DefineOperation(
      type, "all_reduce", kAlsoPrepared, CallAllReduce,
      "Combines the ranks' trees leaf by leaf, matched by key. The result is "
      "detached.\n\n"
      "`op` is \"sum\", \"mean\", \"min\", \"max\" or \"prod\", or a tree of "
      "them that is a prefix of `tree`; leaves that it does not reach are "
      "summed. `weight` is this rank's in a mean. With missing=\"skip\" each "
      "key is reduced over the ranks that have it. `deterministic` adds large "
      "trees in rank order too, and `fast_halves` lets the backend add f16 and "
      "bf16 in their own precision. `any_order` lets it add small trees too.",
      tree, op, weight, missing, keywords, deterministic, fast_halves,
      any_order, out, check);
  DefineOperation(type, "reduce", kAlsoPrepared, CallReduce,
                  "`all_reduce` for the root alone, detached. Others get None.",
                  tree, op, weight, missing, root, keywords, deterministic,
                  fast_halves, any_order, out, check);
  DefineOperation(
      type, "all_gather", kAlsoPrepared, CallAllGather,
      "A list of every rank's tree, detached. Ranks may differ in anything.",
      tree, keywords, out, copy, check);
  DefineOperation(type, "gather", kAlsoPrepared, CallGather,
                  "`all_gather` for the root alone, detached. Others get None.",
                  tree, root, keywords, out, copy);
  DefineOperation(
      type, "all_gather_concat", kAlsoPrepared, CallConcat,
      "Joins each tensor along `dim` in rank order. Gradients flow.\n\n"
      "0-d tensors are stacked, and other leaves become a list. A rank with "
      "nothing passes None or a tensor of shape [0].",
      tree, "dim"_a = 0, keywords, out, copy);
  DefineOperation(type, "all_to_all", kAlsoPrepared, CallAllToAll,
                  "Tree j of rank i becomes tree i of rank j, detached.",
                  "trees"_a.none(), keywords, out, copy);
  DefineOperation(type, "send", kAlsoAsync, CallSend,
                  "Gives a tree to one rank, and waits for its `recv`.", tree,
                  "dst"_a, keywords);
  DefineOperation(type, "recv", kAlsoAsync, CallRecv,
                  "The tree that one rank sends, detached.", "src"_a, keywords,
                  out);
  DefineOperation(type, "send_recv", kAlsoPrepared, CallSendRecv,
                  "`send` and `recv` at once, as a ring needs. Detached.", tree,
                  "dst"_a, "src"_a, keywords, out, copy);
  DefineOperation(type, "split", kBlocking, CallSplit,
                  "A communicator of the ranks of one colour, ordered by `key` "
                  "and then by rank. None for the colour None.",
                  "color"_a.none(), "key"_a = 0, keywords);
  DefineOperation(type, "duplicate", kBlocking, CallDuplicate,
                  "A communicator of the same ranks, for a second thread. If "
                  "either fails, the other stays open.",
                  keywords);
  DefineOperation(type, "barrier", kAlsoAsync, CallBarrier,
                  "Returns once every rank has called it.", keywords);
  DefineOperation(type, "synchronize", kBlocking, CallSynchronize,
                  "Waits for asynchronous calls, and for what calls have "
                  "enqueued on a GPU.",
                  keywords);
  DefineOperation(
      type, "to_host", kBlocking, CallToHost,
      "The tree in host memory, detached. No other rank takes part.", tree,
      keywords);
  type.def("to_device", CallToDevice, tree,
           "The tree on this communicator's device, detached. No other rank "
           "takes part.");
}

}  // namespace treecomm::python
