// The operations on sequences that are split between ranks.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/ops/sequence.h"
#include "treecomm/core/ops/ulysses.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/keys.h"
#include "treecomm/python/native/option_trees.h"
#include "treecomm/python/native/splits.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;
using Object = nb::handle;

// After a refusal, any split serves.
SequenceSplit ToSplit(Invocation& call, Object object, Object seq_dim) {
  std::optional<SequenceSplit> split;
  call.Parse("split", [&] {
    // One that left a compiled function is a stand-in.
    const bool stands_in = !nb::isinstance<SequenceSplit>(object) &&
                           nb::hasattr(object, "_to_native");
    split = ToInstance<SequenceSplit>(
        stands_in ? object.attr("_to_native")() : nb::borrow(object),
        "a SequenceSplit");
  });
  if (!split) return SequenceSplit::Balanced(0, call.comm().size());
  if (!seq_dim.is_none()) {
    call.Parse("seq_dim",
               [&] { split = split->Along(ToInteger<int>(seq_dim)); });
  }
  return *split;
}

// The option `dim`. Neither member is set for its default, `...`.
struct GivenDims {
  std::optional<int> all;
  SubtreeDims subtrees;
};

GivenDims ToDims(Invocation& call, Object dim) {
  GivenDims dims;
  if (dim.ptr() == Py_Ellipsis) return dims;
  call.Parse("dim", [&] {
    ForEachOptionValue(dim, [&](const Path& path, Object value) {
      if (value.is_none()) {
        dims.subtrees.emplace_back(path, std::nullopt);
      } else if (path.empty()) {
        dims.all = ToInteger<int>(value);
      } else {
        dims.subtrees.emplace_back(path, ToInteger<int>(value));
      }
    });
    if (!dims.all && dims.subtrees.empty()) RaiseExpected("some dims", dim);
  });
  return dims;
}

// The arguments that `dispatch` and `scatter` share.
struct Dealing {
  DispatchOptions ToOptions(Invocation& call, Object out, bool copy) const;

  Object dim;
  Object split;
  Object sizes;
  Object order;
  Object documents;
  Object seq_dim;
  Object lists;
};

DispatchOptions Dealing::ToOptions(Invocation& call, Object out,
                                   bool copy) const {
  GivenDims dims = ToDims(call, dim);
  DispatchOptions options = {.dim = dims.all.value_or(0),
                             .copy = copy,
                             .timeout = call.timeout(),
                             .subtree_dims = std::move(dims.subtrees)};
  call.Parse("order", [&] { options.order = ToSequenceOrder(order); });
  if (!split.is_none()) options.split = ToSplit(call, split, seq_dim);
  call.Parse("seq_dim", [&] {
    if (seq_dim.is_none()) return;
    if (!options.split || !options.subtree_dims.empty()) {
      RaiseExpected("none unless there is a `split`, and no tree of dims",
                    seq_dim);
    }
  });
  if (options.split && dims.all && *dims.all != options.split->dim()) {
    call.Parse("dim", [&] {
      Warn(absl::StrCat("dim=", *dims.all,
                        " is ignored, since `split` has dim ",
                        options.split->dim(), ". Pass seq_dim=", *dims.all,
                        " for the split's rows along that dim."));
    });
  }
  if (!sizes.is_none()) {
    call.Parse("sizes", [&] {
      if (options.split || options.order != SequenceOrder::kBalanced) {
        RaiseExpected("none beside `split` or `order`", sizes);
      }
      options.split = SequenceSplit::FromSizes(ToIntegers(sizes), options.dim);
    });
  }
  if (!documents.is_none()) {
    call.Parse("documents", [&] { options.documents = ToBounds(documents); });
  }
  options.lists =
      call.ToLists(lists, options.split ? options.split->dim() : options.dim);
  options.out = call.Out(out);
  return options;
}

nb::object MakeParts(const Converter& converter, const Dispatched& parts) {
  return nb::make_tuple<nb::rv_policy::copy>(converter.Unflatten(parts.local),
                                             parts.split);
}

nb::object CallDispatch(Invocation& call, Object tree, Object dim, Object split,
                        Object sizes, Object order, Object documents,
                        Object seq_dim, Object lists, Object out, bool copy,
                        bool check) {
  DispatchOptions options =
      Dealing{dim, split, sizes, order, documents, seq_dim, lists}.ToOptions(
          call, out, copy);
  options.check = check;
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Call(Dispatch, MakeParts, *input, options);
  }
  return call.WithGradients(
      "dispatch", tree, "dim"_a = dim, "split"_a = split, "sizes"_a = sizes,
      "order"_a = order, "documents"_a = documents, "seq_dim"_a = seq_dim,
      "lists"_a = lists, "out"_a = out, "copy"_a = copy, "check"_a = check);
}

nb::object CallScatter(Invocation& call, Object tree, int root, Object dim,
                       Object split, Object sizes, Object order,
                       Object documents, Object seq_dim, Object lists,
                       Object out, bool copy, Object grad) {
  if (call.WantsGradients(grad, out)) {
    return call.WithGradients(
        "scatter", tree, "root"_a = root, "dim"_a = dim, "split"_a = split,
        "sizes"_a = sizes, "order"_a = order, "documents"_a = documents,
        "seq_dim"_a = seq_dim, "lists"_a = lists, "copy"_a = copy);
  }
  call.converter().EncodeValues();
  DispatchOptions options =
      Dealing{dim, split, sizes, order, documents, seq_dim, lists}.ToOptions(
          call, out, copy);
  options.root = root;
  const Tree input = call.InputOfRoot(tree, options.root);
  return call.prepares() ? call.Bind(call.Wait(PrepareScatter, input, options),
                                     /*tree_per_rank=*/false)
                         : call.Call(Scatter, MakeParts, input, options);
}

nb::object CallUndispatch(Invocation& call, Object tree, Object split,
                          Object dim, Object lists, Object out, bool copy,
                          bool check) {
  GivenDims dims = ToDims(call, dim);
  SequenceSplit rows = ToSplit(call, split, nb::none());
  if (dims.all) rows = rows.Along(*dims.all);
  const Lists meaning = call.ToLists(lists, rows.dim());
  if (meaning == Lists::kRows) call.converter().EncodeValues();
  const UndispatchOptions options = {call.Out(out), copy,
                                     check,         call.timeout(),
                                     meaning,       std::move(dims.subtrees)};
  if (const std::optional<Tree> input = call.Differentiable(tree, out)) {
    return call.Run(Undispatch, PrepareUndispatch, *input, rows, options);
  }
  return call.WithGradients("undispatch", tree, "split"_a = split,
                            "dim"_a = dim, "lists"_a = lists, "out"_a = out,
                            "copy"_a = copy, "check"_a = check);
}

// Whether the tensors have equally many heads, which ranks will share.
bool RepeatsEveryHead(const Tree& tree, int head_dim, int ranks) {
  int64_t heads = 0;
  for (const Leaf& leaf : tree.leaves()) {
    const auto* tensor = leaf.get_if<Tensor>();
    if (tensor == nullptr) continue;
    const int dim = head_dim < 0 ? head_dim + tensor->ndim() : head_dim;
    if (dim < 0 || dim >= tensor->ndim()) return false;
    if (heads != 0 && heads != tensor->shape()[dim]) return false;
    heads = tensor->shape()[dim];
  }
  return heads > 0 && heads < ranks && ranks % heads == 0;
}

nb::object CallSeqToHeads(Invocation& call, Object tree, Object split,
                          int head_dim, Object groups, Object queries,
                          Object query_heads, Object seq_dim, Object out,
                          bool copy, bool check) {
  const SequenceSplit rows = ToSplit(call, split, seq_dim);
  SeqToHeadsOptions options = {.head_dim = head_dim,
                               .copy = copy,
                               .check = check,
                               .timeout = call.timeout()};
  call.Parse("groups", [&] { options.groups = ToOptionalInteger(groups); });
  call.Parse("query_heads",
             [&] { options.query_heads = ToOptionalInteger(query_heads); });
  if (!queries.is_none()) {
    call.Parse("queries", [&] {
      for (Object path : FromPackage("_heads", "query_paths")(queries)) {
        options.queries.push_back(ToPath(path));
      }
    });
  }
  options.out = call.Out(out);
  std::optional<Tree> input = call.Differentiable(tree, out);
  if (!input) {
    return call.WithGradients(
        "seq_to_heads", tree, "split"_a = split, "head_dim"_a = head_dim,
        "groups"_a = groups, "queries"_a = queries,
        "query_heads"_a = query_heads, "seq_dim"_a = seq_dim, "out"_a = out,
        "copy"_a = copy, "check"_a = check);
  }
  if (queries.is_none() && groups.is_none() &&
      RepeatsEveryHead(*input, head_dim, call.comm().size())) {
    call.Parse("queries", [] {
      Warn(
          "there are fewer heads than ranks, and every leaf is repeated as KV "
          "heads are. Name the queries, as in queries=\"q\" or queries=0, or "
          "pass queries=[] if there are none.");
    });
    input = call.UnlessRefused(*std::move(input));
  }
  return call.Run(SeqToHeads, PrepareSeqToHeads, *input, rows, options);
}

nb::object CallHeadsToSeq(Invocation& call, Object tree, Object split,
                          int head_dim, Object heads, Object seq_dim,
                          Object out, bool copy, bool check) {
  const SequenceSplit rows = ToSplit(call, split, seq_dim);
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
                            "seq_dim"_a = seq_dim, "out"_a = out,
                            "copy"_a = copy, "check"_a = check);
}

}  // namespace

void DefineSequenceOperations(CommunicatorType& type) {
  using enum Forms;
  const nb::kw_only keywords;
  const auto tree = "tree"_a.none();
  const auto split = "split"_a.none();
  const auto dim = "dim"_a.none() = nb::ellipsis();
  const auto head_dim = "head_dim"_a = 1;
  const auto given_split = "split"_a = nb::none();
  const auto sizes = "sizes"_a = nb::none();
  const auto order = "order"_a.none() = "balanced";
  const auto documents = "documents"_a = nb::none();
  const auto seq_dim = "seq_dim"_a = nb::none();
  const auto lists = "lists"_a = nb::none();
  const auto out = "out"_a = nb::none();
  const auto copy = "copy"_a = false;
  const auto check = "check"_a = true;

  DefineOperation(
      type, "dispatch", kAlsoAsync, CallDispatch,
      "This rank's rows of a tree that every rank has, and the split. "
      "Gradients flow.\n\n"
      "`dim` is 0 by default. It may be a tree of dims that is a prefix of "
      "`tree`, in which None leaves a tensor whole. Rows are dealt in the "
      "`order` \"balanced\", \"zigzag\" or \"interleaved\", within each of "
      "the `documents` if their bounds are given. Or they are dealt by "
      "`sizes`, "
      "or by an earlier `split`, along its dim or else `seq_dim`. With "
      "lists=\"rows\", lists have an entry for each row, and are split too.",
      tree, dim, keywords, given_split, sizes, order, documents, seq_dim, lists,
      out, copy, check);
  DefineOperation(type, "scatter", kAlsoPrepared, CallScatter,
                  "`dispatch` of a tree that only the root has.",
                  "tree"_a = nb::none(), "root"_a = 0, dim, keywords,
                  given_split, sizes, order, documents, seq_dim, lists, out,
                  copy, "grad"_a = nb::none());
  DefineOperation(type, "undispatch", kAlsoPrepared, CallUndispatch,
                  "The whole sequence, from every rank's rows. Gradients "
                  "flow.\n\n"
                  "`dim` is the split's by default, and else as in `dispatch`.",
                  tree, split, dim, keywords, lists, out, copy, check);
  DefineOperation(
      type, "seq_to_heads", kAlsoPrepared, CallSeqToHeads,
      "From some rows of all heads to all rows of some. Gradients flow.\n\n"
      "Each query head lands with its KV head. `queries` has the keys or paths "
      "of the queries, whose heads are never repeated. When queries and KV "
      "heads go in separate calls, `groups` names the count of KV heads, and "
      "`query_heads` that of the queries. `seq_dim` replaces the split's dim.",
      tree, split, head_dim, "groups"_a = nb::none(), keywords,
      "queries"_a = nb::none(), "query_heads"_a = nb::none(), seq_dim, out,
      copy, check);
  DefineOperation(
      type, "heads_to_seq", kAlsoPrepared, CallHeadsToSeq,
      "The way back from `seq_to_heads`. Gradients flow.\n\n"
      "`heads` is each rank's count, which check=False needs if they differ.",
      tree, split, head_dim, keywords, "heads"_a = nb::none(), seq_dim, out,
      copy, check);
}

}  // namespace treecomm::python
