// The operations on tensors that are split between ranks.

#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/ops/call_sharded.h"
#include "treecomm/core/ops/reshard.h"
#include "treecomm/core/ops/sequence.h"
#include "treecomm/core/ops/ulysses.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/layouts.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

// After a refusal, any split serves.
SequenceSplit ToSplit(Invocation& call, Object object) {
  std::optional<SequenceSplit> split;
  call.Parse("split", [&] {
    split = ToInstance<SequenceSplit>(object, "a SequenceSplit");
  });
  return split ? *split : SequenceSplit::Balanced(0, call.comm().size());
}

Layouts ToLayouts(Invocation& call, const char* option, Object object) {
  Layouts layouts;
  call.Parse(option, [&] { layouts = python::ToLayouts(object); });
  return layouts;
}

DispatchOptions ToDispatchOptions(Invocation& call, int dim, Object split,
                                  Object sizes, Object order, Object lists,
                                  Object out, bool copy) {
  DispatchOptions options = {
      .dim = dim, .copy = copy, .timeout = call.timeout()};
  call.Parse("order", [&] {
    options.order =
        ToEnum<SequenceOrder>(order, {"balanced", "zigzag", "interleaved"});
  });
  if (!split.is_none()) options.split = ToSplit(call, split);
  if (!sizes.is_none()) {
    call.Parse("sizes", [&] {
      if (options.split || options.order != SequenceOrder::kBalanced) {
        RaiseExpected("none beside `split` or `order`", sizes);
      }
      options.split = SequenceSplit::FromSizes(ToIntegers(sizes), dim);
    });
  }
  options.lists =
      call.ToLists(lists, options.split ? options.split->dim() : dim);
  options.out = call.Out(out);
  return options;
}

nb::object MakeParts(const Converter& converter, const Dispatched& parts) {
  return nb::make_tuple<nb::rv_policy::copy>(converter.Unflatten(parts.local),
                                             parts.split);
}

nb::object CallDispatch(Invocation& call, Object tree, int dim, Object split,
                        Object sizes, Object order, Object lists, Object out,
                        bool copy, bool check) {
  DispatchOptions options =
      ToDispatchOptions(call, dim, split, sizes, order, lists, out, copy);
  options.check = check;
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Call(Dispatch, MakeParts, *input, options);
  }
  return call.WithGradients("dispatch", tree, "dim"_a = dim, "split"_a = split,
                            "sizes"_a = sizes, "order"_a = order,
                            "lists"_a = lists, "out"_a = out, "copy"_a = copy,
                            "check"_a = check);
}

nb::object CallScatter(Invocation& call, Object tree, int root, int dim,
                       Object split, Object sizes, Object order, Object lists,
                       Object out, bool copy, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients("scatter", tree, "root"_a = root, "dim"_a = dim,
                              "split"_a = split, "sizes"_a = sizes,
                              "order"_a = order, "lists"_a = lists,
                              "copy"_a = copy);
  }
  call.converter().EncodeValues();
  DispatchOptions options =
      ToDispatchOptions(call, dim, split, sizes, order, lists, out, copy);
  options.root = root;
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.prepares() ? call.Bind(call.Wait(PrepareScatter, input, options),
                                     /*tree_per_rank=*/false)
                         : call.Call(Scatter, MakeParts, input, options);
}

nb::object CallUndispatch(Invocation& call, Object tree, Object split,
                          Object lists, Object out, bool copy, bool check) {
  const SequenceSplit rows = ToSplit(call, split);
  const Lists meaning = call.ToLists(lists, rows.dim());
  if (meaning == Lists::kRows) call.converter().EncodeValues();
  const UndispatchOptions options = {call.Out(out), copy, check, call.timeout(),
                                     meaning};
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Run(Undispatch, PrepareUndispatch, *input, rows, options);
  }
  return call.WithGradients("undispatch", tree, "split"_a = split,
                            "lists"_a = lists, "out"_a = out, "copy"_a = copy,
                            "check"_a = check);
}

nb::object CallSeqToHeads(Invocation& call, Object tree, Object split,
                          int head_dim, Object groups, Object out, bool copy,
                          bool check) {
  const SequenceSplit rows = ToSplit(call, split);
  std::optional<int64_t> count;
  if (!groups.is_none())
    call.Parse("groups", [&] { count = ToInteger(groups); });
  const SeqToHeadsOptions options = {head_dim, count, call.Out(out),
                                     copy,     check, call.timeout()};
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Run(SeqToHeads, PrepareSeqToHeads, *input, rows, options);
  }
  return call.WithGradients("seq_to_heads", tree, "split"_a = split,
                            "head_dim"_a = head_dim, "groups"_a = groups,
                            "out"_a = out, "copy"_a = copy, "check"_a = check);
}

nb::object CallHeadsToSeq(Invocation& call, Object tree, Object split,
                          int head_dim, Object heads, Object out, bool copy,
                          bool check) {
  const SequenceSplit rows = ToSplit(call, split);
  std::vector<int64_t> counts;
  if (!heads.is_none()) {
    call.Parse("heads",
               [&] { counts = ToIntegers<std::vector<int64_t>>(heads); });
  }
  const HeadsToSeqOptions options = {
      head_dim, std::move(counts), call.Out(out), copy, check, call.timeout()};
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Run(HeadsToSeq, PrepareHeadsToSeq, *input, rows, options);
  }
  return call.WithGradients("heads_to_seq", tree, "split"_a = split,
                            "head_dim"_a = head_dim, "heads"_a = heads,
                            "out"_a = out, "copy"_a = copy, "check"_a = check);
}

nb::object CallReshard(Invocation& call, Object tree, Object src, Object dst,
                       Object shapes, bool deterministic, bool fast_halves,
                       bool any_order, Object out, bool copy, bool check) {
  const Layouts from = ToLayouts(call, "src", src);
  const Layouts to = ToLayouts(call, "dst", dst);
  const Summation summation =
      call.ToSummation(deterministic, fast_halves, any_order);
  const ReshardOptions options = {
      call.Shapes(shapes), call.Out(out), copy, check,
      call.timeout(),      summation};
  if (const std::optional<Tree> input =
          call.Differentiable(tree, out, /*may_lack=*/true)) {
    return call.Run(Reshard, PrepareReshard, *input, from, to, options);
  }
  return call.WithGradients(
      "reshard", tree, "src"_a = src, "dst"_a = dst, "global_shapes"_a = shapes,
      "deterministic"_a = deterministic, "fast_halves"_a = fast_halves,
      "any_order"_a = any_order, "out"_a = out, "copy"_a = copy,
      "check"_a = check);
}

nb::object CallDistribute(Invocation& call, Object tree, Object dst, int root,
                          Object out, bool copy) {
  call.converter().EncodeValues();
  const Layouts to = ToLayouts(call, "dst", dst);
  DistributeOptions options = {root, call.Out(out), copy, call.timeout()};
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.Call(Distribute, Unflatten(), input, to, options);
}

nb::object CallCollect(Invocation& call, Object tree, Object src, Object root,
                       Object shapes, Object out, bool copy) {
  const Layouts from = ToLayouts(call, "src", src);
  std::optional<int> only;
  if (!root.is_none()) call.Parse("root", [&] { only = ToInteger<int>(root); });
  const CollectOptions options = {only, call.Shapes(shapes), call.Out(out),
                                  copy, call.timeout()};
  return call.Call(Collect, Unflatten(), call.Input(tree), from, options);
}

nb::object CallOperator(Invocation& call, Object args, Object layouts,
                        Object local, Object wanted, Object output_layout,
                        Object output_schema, Object shapes, bool check) {
  const Layouts from = ToLayouts(call, "layouts", layouts);
  std::optional<Layout> output;
  Layouts to;
  call.Parse("output_layout",
             [&] { output = ToInstance<Layout>(output_layout, "a Layout"); });
  if (output) {
    call.Parse("wanted",
               [&] { to = python::ToLayouts(wanted(output_layout)); });
  }
  call.Parse("local", [&] {
    if (PyCallable_Check(local.ptr()) == 0) RaiseExpected("a function", local);
  });
  // `local` runs below, with the GIL, and what it returns needs no flattening.
  const ShardedOperator op = {
      call.converter().Flatten(output_schema, Use::kShapes),
      output.value_or(Layout::Replicated(Mesh({1}, {}))),
      [to](const Layout&) { return to; },
      [](const Tree& moved) { return moved; }};
  const CallShardedOptions options = {call.Shapes(shapes), check,
                                      call.timeout()};
  const auto finish = [computes =
                           op.output_layout.mesh().contains(call.comm().rank()),
                       local = Share(nb::borrow(local))](
                          const Converter& converter, const Tree& tree) {
    const nb::object moved = converter.Unflatten(tree);
    return computes ? nb::handle(local.get())(moved) : moved;
  };
  call.RefuseFutures();
  return call.Call(CallSharded, finish, call.Input(args), from, op, options);
}

}  // namespace

void DefineShardedOperations(CommunicatorType& type) {
  using enum Forms;
  const nb::kw_only keywords;
  const auto tree = "tree"_a.none();
  const auto split = "split"_a.none();
  const auto src = "src"_a.none();
  const auto dst = "dst"_a.none();
  const auto dim = "dim"_a = 0;
  const auto head_dim = "head_dim"_a = 1;
  const auto given_split = "split"_a = nb::none();
  const auto sizes = "sizes"_a = nb::none();
  const auto order = "order"_a.none() = "balanced";
  const auto lists = "lists"_a = nb::none();
  const auto shapes = "global_shapes"_a = nb::none();
  const auto out = "out"_a = nb::none();
  const auto copy = "copy"_a = false;
  const auto check = "check"_a = true;

  DefineOperation(
      type, "dispatch", kAlsoAsync, CallDispatch,
      "This rank's rows of a tree that every rank has, and the split. "
      "Gradients flow.\n\n"
      "Rows are dealt in the `order` \"balanced\", \"zigzag\" or "
      "\"interleaved\", or by `sizes`, or by an earlier `split`, which also "
      "gives the dim. With lists=\"rows\", lists have an entry for each row, "
      "and are split too.",
      tree, dim, keywords, given_split, sizes, order, lists, out, copy, check);
  DefineOperation(type, "scatter", kAlsoPrepared, CallScatter,
                  "`dispatch` of a tree that only the root has.",
                  "tree"_a = nb::none(), "root"_a = 0, dim, keywords,
                  given_split, sizes, order, lists, out, copy,
                  "grad"_a = nb::none());
  DefineOperation(type, "undispatch", kAlsoPrepared, CallUndispatch,
                  "The whole sequence, from every rank's rows. Gradients flow.",
                  tree, split, keywords, lists, out, copy, check);
  DefineOperation(
      type, "seq_to_heads", kAlsoPrepared, CallSeqToHeads,
      "From some rows of all heads to all rows of some. Gradients flow.\n\n"
      "Each query head lands with its KV head. `groups` names the count of KV "
      "heads when queries go in a call of their own.",
      tree, split, head_dim, "groups"_a = nb::none(), keywords, out, copy,
      check);
  DefineOperation(
      type, "heads_to_seq", kAlsoPrepared, CallHeadsToSeq,
      "The way back from `seq_to_heads`. Gradients flow.\n\n"
      "`heads` is each rank's count, which check=False needs if they differ.",
      tree, split, head_dim, keywords, "heads"_a = nb::none(), out, copy,
      check);
  DefineOperation(
      type, "reshard", kAlsoPrepared, CallReshard,
      "Moves every tensor from one layout to another. Gradients flow.\n\n"
      "`src` and `dst` are each a Layout, a function of path, dtype and ndim, "
      "or a tree of those that is a prefix of `tree`. `global_shapes`, a tree "
      "of Specs, spares the ranks telling each other their shapes. For a "
      "Partial, `deterministic` keeps to the mesh's order, `any_order` lets "
      "the backend add whatever the size, and `fast_halves` lets it add f16 "
      "and bf16 too.",
      tree, src, dst, keywords, shapes, "deterministic"_a = false,
      "fast_halves"_a = false, "any_order"_a = false, out, copy, check);
  DefineOperation(type, "distribute", kAlsoAsync, CallDistribute,
                  "This rank's parts of the root's full tree, detached.", tree,
                  dst, "root"_a = 0, keywords, out, copy);
  DefineOperation(
      type, "collect", kAlsoAsync, CallCollect,
      "The full tree, detached: on every rank, or else on `root` alone.", tree,
      src, "root"_a = nb::none(), keywords, shapes, out, copy);
  DefineOperation(
      type, "call_sharded", kAlsoAsync, CallOperator,
      "Reshards `args` from `layouts` to `wanted(output_layout)`, and returns "
      "`local(args)`. The arguments arrive detached.\n\n"
      "Ranks outside the output's mesh get placeholders for `output_schema`, a "
      "tree of Specs. With `async_op`, `local` runs in the first `wait`.",
      "args"_a.none(), "layouts"_a.none(), keywords, "local"_a, "wanted"_a,
      "output_layout"_a, "output_schema"_a.none(), shapes, check);
}

}  // namespace treecomm::python
