#include "treecomm/tests/model/invoke_move.h"

#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::model {
namespace {

// It knows a tensor only by its right path, dtype and ndim.
Layouts AsFunction(const Value& whole, const LayoutsByPath& layouts) {
  return Layouts([&whole, &layouts](const Path& path, DType dtype,
                                    int ndim) -> std::optional<Layout> {
    const auto found = layouts.find(path);
    if (found == layouts.end()) return std::nullopt;
    const Value* node = &whole;
    for (const Key& key : path) node = node->Find(key);
    if (node->array.dtype != dtype || std::ssize(node->array.shape) != ndim) {
      return std::nullopt;
    }
    return found->second;
  });
}

// One layout for a subtree that has no other, or else a function or a
// container.
Layouts InSomeForm(const Move& move, const LayoutsByPath& layouts,
                   Value subtree, const Path& above, Random& random) {
  if (move.seed.has_value() && random.OneIn(4)) {
    return AsFunction(move.whole, layouts);
  }
  std::vector<std::optional<Layout>> distinct;
  ForEachNode(subtree, [&](const Path& below, Value& node) {
    if (!node.is_tensor()) return;
    Path path = above;
    path.insert(path.end(), below.begin(), below.end());
    std::optional<Layout> layout;
    if (layouts.contains(path)) layout = layouts.at(path);
    if (distinct.empty() || distinct[0] != layout) distinct.push_back(layout);
  });
  if (distinct.size() <= 1) {
    return distinct.empty() || !distinct[0] ? Layouts() : *distinct[0];
  }
  std::vector<std::pair<Key, Layouts>> items;
  std::vector<Layouts> entries;
  for (size_t i = 0; i < subtree.keys.size(); ++i) {
    Path path = above;
    path.push_back(subtree.keys[i]);
    entries.push_back(InSomeForm(move, layouts, std::move(subtree.children[i]),
                                 path, random));
    items.emplace(items.begin(), subtree.keys[i], entries.back());
  }
  return subtree.kind == Value::Kind::kDict ? Layouts::Dict(std::move(items))
                                            : Layouts::List(std::move(entries));
}

// The arguments of every operation, of which a move uses some.
struct Arguments {
  Arguments(const Move& move, Random& random, const InvokeOptions& options) {
    const auto& [outs, copy, check, timeout] = options;
    const Tree* out = outs == nullptr ? nullptr : outs->data();
    const int root = move.root.value_or(0);
    if (HasLayouts(move.op)) {
      src = InSomeForm(move, move.src, move.whole, {}, random);
      dst = InSomeForm(move, move.dst, move.whole, {}, random);
      if (move.declared) specs = SpecsOf(move.whole);
      const Tree* global = move.declared ? &specs : nullptr;
      reshard = {global, out, copy, check, timeout, move.summation};
      distribute = {root, out, copy, timeout};
      collect = {move.root, global, out, copy, timeout};
      return;
    }
    const int64_t length = SequenceLength(move);
    split = !move.sizes.empty() ? SequenceSplit::FromSizes(move.sizes, move.dim)
            : move.zigzag
                ? SequenceSplit::Zigzag(length, move.ranks, move.dim)
                : SequenceSplit::Balanced(length, move.ranks, move.dim);
    dispatch = {.root = root,
                .out = out,
                .copy = copy,
                .check = check,
                .timeout = timeout};
    if (move.declared || !move.sizes.empty()) {
      dispatch.split = split;
    } else {
      dispatch.dim = move.dim;
      if (move.zigzag) dispatch.order = SequenceOrder::kZigzag;
    }
    undispatch = {out, copy, check, timeout};
    to_heads = {move.head_dim, move.groups, out, copy, check, timeout};
    to_seq = {move.head_dim, move.declared ? move.heads : Sizes(),
              out,           copy,
              check,         timeout};
  }

  Layouts src;
  Layouts dst;
  Tree specs;
  std::optional<SequenceSplit> split;
  DispatchOptions dispatch;
  UndispatchOptions undispatch;
  SeqToHeadsOptions to_heads;
  HeadsToSeqOptions to_seq;
  ReshardOptions reshard;
  DistributeOptions distribute;
  CollectOptions collect;
};

absl::StatusOr<Tree> LocalOf(absl::StatusOr<Dispatched> part,
                             const SequenceSplit& expected) {
  TC_RETURN_IF_ERROR(part.status());
  if (part->split == expected) return std::move(part->local);
  return absl::InternalError("the split is " + part->split.ToString() +
                             ", not " + expected.ToString());
}

ShardedOperator Identity(const Move& move, const Layouts& wanted) {
  return {SpecsOf(move.whole), Layout::Replicated(Mesh({move.ranks})),
          [&wanted](const Layout&) { return wanted; },
          [](const Tree& args) { return args; }};
}

}  // namespace

Tree SpecsOf(const Value& value) {
  if (value.is_tensor()) {
    return *Tensor::Spec(value.array.dtype, value.array.shape);
  }
  if (!value.is_container()) return {};
  std::vector<std::pair<Key, Tree>> items;
  std::vector<Tree> entries;
  for (size_t i = 0; i < value.keys.size(); ++i) {
    entries.push_back(SpecsOf(value.children[i]));
    items.emplace_back(value.keys[i], entries.back());
  }
  return (value.kind == Value::Kind::kDict   ? Tree::Dict(std::move(items))
          : value.kind == Value::Kind::kList ? Tree::List(std::move(entries))
                                             : Tree::Tuple(std::move(entries)))
      .WithTag(value.tag);
}

absl::StatusOr<Tree> Invoke(Communicator& comm, const Move& move,
                            const Tree& tree, Random& random,
                            const InvokeOptions& options) {
  const Arguments all(move, random, options);
  switch (move.op) {
    case MoveOp::kDispatch:
      return LocalOf(Dispatch(comm, tree, all.dispatch), *all.split);
    case MoveOp::kScatter:
      return LocalOf(Scatter(comm, tree, all.dispatch), *all.split);
    case MoveOp::kUndispatch:
      return Undispatch(comm, tree, *all.split, all.undispatch);
    case MoveOp::kSeqToHeads:
      return SeqToHeads(comm, tree, *all.split, all.to_heads);
    case MoveOp::kHeadsToSeq:
      return HeadsToSeq(comm, tree, *all.split, all.to_seq);
    case MoveOp::kReshard:
      return Reshard(comm, tree, all.src, all.dst, all.reshard);
    case MoveOp::kDistribute:
      return Distribute(comm, tree, all.dst, all.distribute);
    case MoveOp::kCallSharded:
      return CallSharded(comm, tree, all.src, Identity(move, all.dst),
                         {all.reshard.global, options.check, options.timeout});
    case MoveOp::kCollect:
      break;
  }
  return Collect(comm, tree, all.src, all.collect);
}

absl::StatusOr<Prepared> Prepare(Communicator& comm, const Move& move,
                                 const Tree& tree, Random& random,
                                 const InvokeOptions& options) {
  const Arguments all(move, random, options);
  switch (move.op) {
    case MoveOp::kScatter:
      return PrepareScatter(comm, tree, all.dispatch);
    case MoveOp::kUndispatch:
      return PrepareUndispatch(comm, tree, *all.split, all.undispatch);
    case MoveOp::kSeqToHeads:
      return PrepareSeqToHeads(comm, tree, *all.split, all.to_heads);
    case MoveOp::kHeadsToSeq:
      return PrepareHeadsToSeq(comm, tree, *all.split, all.to_seq);
    case MoveOp::kReshard:
      return PrepareReshard(comm, tree, all.src, all.dst, all.reshard);
    default:
      return absl::InternalError(OpName(move.op) + " has no prepared form");
  }
}

}  // namespace treecomm::model
