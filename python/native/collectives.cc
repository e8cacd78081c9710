// The operations that move or combine whole trees.

#include <functional>
#include <optional>
#include <utility>

#include "treecomm/core/treecomm.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/option_trees.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

nb::object CallBroadcast(Invocation& call, Object tree, int root, Object out,
                         bool copy, bool check, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients("broadcast", tree, "root"_a = root,
                              "copy"_a = copy, "check"_a = check);
  }
  call.converter().EncodeValues();
  BroadcastOptions options = {root, call.Out(out), copy, check, call.timeout()};
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.Run(Broadcast, PrepareBroadcast, input, options);
}

ReduceOptions ToReduceOptions(Invocation& call, Object op, Object weight,
                              Object missing, Object default_op,
                              bool deterministic, bool fast_halves,
                              bool any_order, Object out, bool check) {
  call.converter().LimitText();
  ReduceOptions options = {.check = check, .timeout = call.timeout()};
  if (!default_op.is_none())
    call.Parse("default_op", [&] { options.op = ToReduceOp(default_op); });
  call.Parse("op", [&] {
    ForEachOptionValue(op, [&](const Path& path, Object name) {
      if (path.empty()) {
        options.op = ToReduceOp(name);
      } else {
        options.subtree_ops.emplace_back(path, ToReduceOp(name));
      }
    });
  });
  if (!weight.is_none()) {
    call.Parse("weight", [&] {
      ForEachOptionValue(weight, [&](const Path& path, Object number) {
        if (path.empty()) {
          options.weight = ToDouble(number);
        } else if (!number.is_none()) {
          options.subtree_weights.emplace_back(path, ToDouble(number));
        }
      });
    });
  }
  call.Parse("missing", [&] {
    options.missing = ToEnum<Missing>(missing, {"error", "skip"});
  });
  options.summation = call.ToSummation(deterministic, fast_halves, any_order);
  options.out = call.Out(out);
  return options;
}

nb::object CallAllReduce(Invocation& call, Object tree, Object op,
                         Object weight, Object missing, Object default_op,
                         bool deterministic, bool fast_halves, bool any_order,
                         Object out, bool check, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients(
        "all_reduce", tree, "op"_a = op, "weight"_a = weight,
        "missing"_a = missing, "default_op"_a = default_op,
        "deterministic"_a = deterministic, "fast_halves"_a = fast_halves,
        "any_order"_a = any_order, "check"_a = check);
  }
  const ReduceOptions options =
      ToReduceOptions(call, op, weight, missing, default_op, deterministic,
                      fast_halves, any_order, out, check);
  return call.Run(AllReduce, PrepareAllReduce, call.Input(tree), options);
}

nb::object CallReduce(Invocation& call, Object tree, Object op, Object weight,
                      Object missing, int root, Object default_op,
                      bool deterministic, bool fast_halves, bool any_order,
                      Object out, bool check) {
  ReduceOptions options =
      ToReduceOptions(call, op, weight, missing, default_op, deterministic,
                      fast_halves, any_order, out, check);
  options.root = root;
  return call.Run(Reduce, PrepareReduce, call.Input(tree), options);
}

nb::object CallAllGather(Invocation& call, Object tree, Object out, bool copy,
                         bool check, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients("all_gather", tree, "copy"_a = copy,
                              "check"_a = check);
  }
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

nb::object CallConcat(Invocation& call, Object tree, int dim, Object lists,
                      Object order, Object length, Object pad, Object out,
                      bool copy) {
  call.converter().EncodeValues();
  ConcatOptions options = {.dim = dim,
                           .copy = copy,
                           .timeout = call.timeout(),
                           .lists = call.ToLists(lists, dim)};
  if (!order.is_none()) {
    call.Parse("order", [&] {
      options.order = ToEnum<ConcatOrder>(order, {"rank", "interleaved"});
    });
  }
  if (!length.is_none())
    call.Parse("length", [&] { options.length = ToInteger(length); });
  if (!pad.is_none()) call.Parse("pad", [&] { options.pad = ToNumbers(pad); });
  options.out = call.Out(out);
  if (const std::optional<Tree> input =
          call.Differentiable(tree, out, /*may_lack=*/true)) {
    return call.Run(AllGatherConcat, PrepareAllGatherConcat, *input, options);
  }
  return call.WithGradients("all_gather_concat", tree, "dim"_a = dim,
                            "lists"_a = lists, "order"_a = order,
                            "length"_a = length, "pad"_a = pad, "out"_a = out,
                            "copy"_a = copy);
}

nb::object CallAllToAll(Invocation& call, Object trees, Object out, bool copy,
                        Object grad) {
  if (call.WantsGradients(grad, out))
    return call.WithGradients("all_to_all", trees, "copy"_a = copy);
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
                        Object out, bool copy, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients("send_recv", tree, "dst"_a = dst, "src"_a = src,
                              "copy"_a = copy);
  }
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
  const auto default_op = "default_op"_a = nb::none();
  const auto grad = "grad"_a = nb::none();

  DefineOperation(type, "broadcast", kAlsoPrepared, CallBroadcast,
                  "The root's tree. What other ranks pass is ignored.",
                  "tree"_a = nb::none(), root, keywords, out, copy, check,
                  grad);
  DefineOperation(
      type, "all_reduce", kAlsoPrepared, CallAllReduce,
      "Combines the ranks' trees leaf by leaf, matched by key.\n\n"
      "`op` is \"sum\", \"mean\", \"min\", \"max\" or \"prod\", or a tree of "
      "them that is a prefix of `tree`; leaves that it does not reach get "
      "`default_op`, or are "
      "summed. `weight` is this rank's in a mean, or such a tree of weights. "
      "With missing=\"skip\" each "
      "key is reduced over the ranks that have it and whose value is not None. "
      "`deterministic` adds large "
      "trees in rank order too, and `fast_halves` lets the backend add f16 and "
      "bf16 in their own precision. `any_order` lets it add small trees too.",
      tree, op, weight, missing, keywords, default_op, deterministic,
      fast_halves, any_order, out, check, grad);
  DefineOperation(type, "reduce", kAlsoPrepared, CallReduce,
                  "`all_reduce` for the root alone, detached. Others get None.",
                  tree, op, weight, missing, root, keywords, default_op,
                  deterministic, fast_halves, any_order, out, check);
  DefineOperation(type, "all_gather", kAlsoPrepared, CallAllGather,
                  "A list of every rank's tree. Ranks may differ in anything.",
                  tree, keywords, out, copy, check, grad);
  DefineOperation(type, "gather", kAlsoPrepared, CallGather,
                  "`all_gather` for the root alone, detached. Others get None.",
                  tree, root, keywords, out, copy);
  DefineOperation(
      type, "all_gather_concat", kAlsoPrepared, CallConcat,
      "Joins each tensor along `dim` in rank order. Gradients flow.\n\n"
      "0-d tensors are stacked, and other leaves become a list. A rank with "
      "nothing passes None or a tensor of shape [0].\n\n"
      "With lists=\"rows\", lists have an entry for each row, and are joined "
      "too. order=\"interleaved\" takes row i from rank i mod size, as a "
      "DistributedSampler deals. `length` keeps only so many rows. `pad`, a "
      "number or a tree of them, fills out other dims that differ.",
      tree, "dim"_a = 0, keywords, "lists"_a = nb::none(),
      "order"_a = nb::none(), "length"_a = nb::none(), "pad"_a = nb::none(),
      out, copy);
  DefineOperation(type, "all_to_all", kAlsoPrepared, CallAllToAll,
                  "Tree j of rank i becomes tree i of rank j.",
                  "trees"_a.none(), keywords, out, copy, grad);
  DefineOperation(type, "send", kAlsoAsync, CallSend,
                  "Gives a tree to one rank, and waits for its `recv`.", tree,
                  "dst"_a, keywords);
  DefineOperation(type, "recv", kAlsoAsync, CallRecv,
                  "The tree that one rank sends, detached.", "src"_a, keywords,
                  out);
  DefineOperation(type, "send_recv", kAlsoPrepared, CallSendRecv,
                  "`send` and `recv` at once, as a ring needs.", tree, "dst"_a,
                  "src"_a, keywords, out, copy, grad);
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
