// The operations on tensors that have layouts.

#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/ops/call_sharded.h"
#include "treecomm/core/ops/reshard.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/layouts.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

Layouts ToLayouts(Invocation& call, const char* option, Object object,
                  Object tree) {
  Layouts layouts;
  call.Parse(option, [&] { layouts = python::ToLayouts(object, tree); });
  return layouts;
}

nb::object CallReshard(Invocation& call, Object tree, Object src, Object dst,
                       Object shapes, bool deterministic, bool fast_halves,
                       bool any_order, Object out, bool copy, bool check) {
  const Layouts from = ToLayouts(call, "src", src, tree);
  const Layouts to = ToLayouts(call, "dst", dst, tree);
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
  const Layouts to = ToLayouts(call, "dst", dst, tree);
  DistributeOptions options = {root, call.Out(out), copy, call.timeout()};
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.Call(Distribute, Unflatten(), input, to, options);
}

nb::object CallCollect(Invocation& call, Object tree, Object src, Object root,
                       Object shapes, Object out, bool copy) {
  const Layouts from = ToLayouts(call, "src", src, tree);
  std::optional<int> only;
  if (!root.is_none()) call.Parse("root", [&] { only = ToInteger<int>(root); });
  const CollectOptions options = {only, call.Shapes(shapes), call.Out(out),
                                  copy, call.timeout()};
  return call.Call(Collect, Unflatten(), call.Input(tree), from, options);
}

nb::object CallOperator(Invocation& call, Object args, Object layouts,
                        Object local, Object wanted, Object output_layout,
                        Object output_schema, Object shapes, bool check) {
  const Layouts from = ToLayouts(call, "layouts", layouts, args);
  std::optional<Layout> output;
  Layouts to;
  call.Parse("output_layout",
             [&] { output = ToInstance<Layout>(output_layout, "a Layout"); });
  if (output) {
    call.Parse("wanted",
               [&] { to = python::ToLayouts(wanted(output_layout), args); });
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
  const auto src = "src"_a.none();
  const auto dst = "dst"_a.none();
  const auto shapes = "global_shapes"_a = nb::none();
  const auto out = "out"_a = nb::none();
  const auto copy = "copy"_a = false;
  const auto check = "check"_a = true;

  DefineOperation(
      type, "reshard", kAlsoPrepared, CallReshard,
      "Moves every tensor from one layout to another. Gradients flow.\n\n"
      "`src` and `dst` are each a Layout, a function of path, dtype and ndim, "
      "a tree of those that is a prefix of `tree`, or text as `explain` takes. "
      "`global_shapes`, a tree "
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
