// Reshard, Distribute, Collect, CallSharded and SplitAlong.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"

namespace treecomm::model {
namespace {

Tree Spec(Rank& me, DType dtype, Shape shape) {
  return me.Must(Tensor::Spec(dtype, shape));
}

// Distribute gives this rank its run of 0, 1, 2 and so on, where `parts` has
// each rank's start and size. Collect gives them all back.
void ExpectParts(Rank& me, const Layout& layout, int64_t length,
                 const std::vector<Interval>& parts, CallSite site = {}) {
  const Value whole = Iota(DType::kI32, {length});
  const auto [start, size] = parts[me.rank()];
  const Tree part =
      me.Must(Distribute(me.comm(), me.Input(whole), layout), site);
  me.ExpectValue(part, Iota(DType::kI32, {size}, static_cast<double>(start)),
                 site);
  me.ExpectValue(Collect(me.comm(), part, layout), whole, site);
}

CONFORMANCE_CASE(Reshard, EachRule, .min_ranks = 4, .max_ranks = 4) {
  const Mesh line({4});
  const Mesh square({2, 2});
  ExpectParts(me, {line, {Shard{0}}}, 5, {{0, 2}, {2, 2}, {4, 1}, {5, 0}});
  ExpectParts(me, {line, {Shard{0}}}, 9, {{0, 3}, {3, 3}, {6, 3}, {9, 0}});
  ExpectParts(me, {line, {Shard{0, ShardRule::kBalanced}}}, 5,
              {{0, 2}, {2, 1}, {3, 1}, {4, 1}});
  ExpectParts(me, {line, {Shard{.sizes = {2, 0, 4, 1}}}}, 7,
              {{0, 2}, {2, 0}, {2, 4}, {6, 1}});
  ExpectParts(me, {square, {Shard{0}, Shard{0}}}, 6,
              {{0, 2}, {2, 1}, {3, 2}, {5, 1}});
  ExpectParts(me, {square, {Shard{0}, Shard{0}}, {{0, {1, 0}}}}, 6,
              {{0, 2}, {3, 2}, {2, 1}, {5, 1}});
  ExpectParts(me, {Mesh({2}, {3, 1}), {Shard{0}}}, 3,
              {{0, 0}, {2, 1}, {0, 0}, {0, 2}});
}

CONFORMANCE_CASE(Reshard, UnevenRowsToAllWithNoPadding, .min_ranks = 4,
                 .max_ranks = 4) {
  const Mesh line({4});
  const int64_t rows = Sizes{2, 2, 1, 0}[me.rank()];
  const Tree mine = me.Input(Iota(DType::kF32, {rows, 10}, 20 * me.rank()));
  const Stats before = me.comm().stats();
  const absl::StatusOr<Tree> whole = Reshard(
      me.comm(), mine, Layout(line, {Shard{0}}), Layout::Replicated(line));
  me.ExpectEq("bytes", (me.comm().stats() - before).bytes_received,
              (5 - rows) * 10 * 4);
  me.ExpectValue(whole, Iota(DType::kF32, {5, 10}));
}

CONFORMANCE_CASE(Reshard, BalancedRowsAreNoChunks, .min_ranks = 4,
                 .max_ranks = 4) {
  const Mesh line({4});
  const Tree mine =
      me.Input(Dict({{"w", me.rank() == 0 ? F32({2}, {0, 1})
                                          : F32({1}, {me.rank() + 1.0})}}));
  const auto collect = [&](const Shard& shard) {
    return Reshard(me.comm(), mine, Layout(line, {shard}),
                   Layout::Replicated(line));
  };
  me.ExpectSharedError(collect({}).status(), kMismatch,
                       {"[\"w\"]", "Shard(0)"});
  const Value whole = Dict({{"w", Iota(DType::kF32, {5})}});
  me.ExpectValue(collect({.rule = ShardRule::kBalanced}), whole);
  me.ExpectValue(collect({.sizes = {2, 1, 1, 1}}), whole);
}

CONFORMANCE_CASE(Reshard, IntoAPartialAndBackIsExact) {
  const Mesh line({me.size()});
  const Layout copies = Layout::Replicated(line);
  const Layout terms(line, {Partial{}});
  const Value seven = I64({}, {7});
  const Tree parts =
      me.Must(Reshard(me.comm(), me.Input(seven), copies, terms));
  me.ExpectValue(AllReduce(me.comm(), parts, {.op = ReduceOp::kMax}), seven);
  me.ExpectValue(Reshard(me.comm(), parts, terms, copies), seven);
}

CONFORMANCE_CASE(Reshard, HalvesRoundOnce, .min_ranks = 3, .max_ranks = 3) {
  const Mesh line({3});
  const Tree mine =
      me.Input(Of(DType::kBF16, {3}, {me.rank() == 0 ? 256. : 1.}));
  me.ExpectValue(Reshard(me.comm(), mine, Layout(line, {Partial{}}),
                         Layout(line, {Shard{0}})),
                 Of(DType::kBF16, {1}, {258}));
}

// Every layout of a matrix on the mesh, with these kinds of Partial.
std::vector<Layout> EveryLayout(const Mesh& mesh,
                                const std::vector<ReduceOp>& ops) {
  std::vector<Placement> choices = {Replicate{}, Shard{0}, Shard{1}};
  for (const ReduceOp op : ops) choices.emplace_back(Partial{op});
  std::vector<std::vector<Placement>> all = {{}};
  for (int m = 0; m < mesh.ndim(); ++m) {
    std::vector<std::vector<Placement>> longer;
    for (const std::vector<Placement>& first : all) {
      for (const Placement& choice : choices) {
        longer.push_back(first);
        longer.back().push_back(choice);
      }
    }
    all = std::move(longer);
  }
  std::vector<Layout> layouts;
  for (const std::vector<Placement>& placements : all) {
    layouts.emplace_back(mesh, placements);
    // Sums and maxima do not mix.
    if (!layouts.back().status().ok()) layouts.pop_back();
    if (placements == std::vector<Placement>{Shard{0}, Shard{0}}) {
      layouts.emplace_back(mesh, placements, ShardOrder{{0, {1, 0}}});
    }
  }
  return layouts;
}

// One call for each source, with a leaf for each destination.
void CheckEveryPair(Rank& me, const Mesh& from, const Mesh& into,
                    const std::vector<ReduceOp>& ops) {
  const std::vector<Layout> destinations = EveryLayout(into, ops);
  for (const Layout& src : EveryLayout(from, ops)) {
    me.Step(absl::StrCat(src.ToString(), " to ", into.ToString()));
    Move move = {.whole = Dict()};
    for (const Layout& dst : destinations) {
      const std::string key = dst.ToString();
      move.whole.Add(key, Iota(DType::kF32, {5, 3}, 1 + std::ssize(move.src)));
      move.src.emplace(Path{key}, src);
      move.dst.emplace(Path{key}, dst);
    }
    CheckMove(me, move);
  }
}

CONFORMANCE_CASE(Reshard, EveryPairOnLines, .max_ranks = 4) {
  const std::vector<ReduceOp> ops = {ReduceOp::kSum, ReduceOp::kMean,
                                     ReduceOp::kMin, ReduceOp::kMax};
  const Mesh line({me.size()});
  CheckEveryPair(me, line, line, ops);
  if (me.size() < 4) return;
  CheckEveryPair(me, line, Mesh({4}, {2, 0, 3, 1}), ops);
  CheckEveryPair(me, Mesh({3}, {0, 1, 2}), Mesh({2}, {2, 3}), ops);
  CheckEveryPair(me, Mesh({2}, {0, 1}), Mesh({2}, {2, 3}), ops);
}

CONFORMANCE_CASE(Reshard, EveryPairOnASquare, .min_ranks = 4, .max_ranks = 4) {
  const std::vector<ReduceOp> ops = {ReduceOp::kSum, ReduceOp::kMean,
                                     ReduceOp::kMax};
  const Mesh square({2, 2});
  const Mesh line({4});
  CheckEveryPair(me, square, square, ops);
  CheckEveryPair(me, square, line, ops);
  CheckEveryPair(me, line, square, ops);
}

CONFORMANCE_CASE(Reshard, EveryPairBetweenGrids, .min_ranks = 7,
                 .max_ranks = 7) {
  CheckEveryPair(me, Mesh({2, 3}), Mesh({2, 2}, {6, 5, 4, 3}),
                 {ReduceOp::kSum});
}

CONFORMANCE_CASE(Reshard, EveryWayToReceive, .max_ranks = 3) {
  const Mesh line({me.size()});
  std::vector<int> backwards;
  for (int r = me.last(); r >= 0; --r) backwards.push_back(r);
  const Layout rows(line, {Shard{0}});
  for (const int64_t width : {1, 1500}) {
    const Value x = Iota(DType::kF32, {6, 6, width});
    // All but the first have the shape of their input, and can replace it.
    Move move = {
        .whole = List({x, x, x, x}),
        .src = {{{0}, rows},
                {{1}, rows},
                {{2}, rows},
                {{3}, Layout(line, {Partial{}})}},
        .dst = {{{0}, Layout(line, {Shard{1}})},
                {{1}, rows},
                {{2}, Layout(Mesh({me.size()}, backwards), {Shard{0}})},
                {{3}, Layout(line, {Partial{ReduceOp::kMean}})}}};
    me.Step(absl::StrCat("width ", width));
    CheckMove(me, move, {.place = kPlainOnDevice});
    CheckMove(me, move, {.copy = true, .place = kPlainOnDevice});
    CheckMove(me, move, {.place = kPlainOnHost});
    CheckMove(me, move, {.out = me.is_last() ? Out::kSeparate : Out::kNone});
    CheckMove(me, move, {.out = Out::kInPlace, .place = kPlainOnDevice});
    CheckMove(me, move, {.out = Out::kInPlace, .prepared = true});
    move.declared = true;
    CheckMove(me, move, {.out = Out::kInPlace, .check = false});
  }
}

CONFORMANCE_CASE(Reshard, OutsidersPassNullAndGetPlaceholders, .min_ranks = 2,
                 .max_ranks = 2) {
  const Value whole = Dict({{"w", I64({2, 2}, {1, 2, 3, 4})},
                            {"scale", F32({}, {3})},
                            {"note", "stays"}});
  const Tree mine = me.rank() == 0 ? me.Input(whole) : Tree();
  const Tree moved =
      me.Must(Reshard(me.comm(), mine, Layout::Replicated(Mesh({1}, {0})),
                      Layout::Replicated(Mesh({1}, {1}))));
  Value expected =
      Dict({{"w", I64({0})}, {"scale", F32({})}, {"note", "stays"}});
  if (me.rank() == 1) {
    expected = whole;
    expected.children[2] = Value();
  }
  me.ExpectValue(moved, expected);
}

CONFORMANCE_CASE(Reshard, NewLayoutsForAKnownTree, .min_ranks = 2,
                 .max_ranks = 2) {
  const Mesh line({2});
  const Tree mine = me.Input(List({F32({1, 1}, {1.0 * me.rank()})}));
  // One function, whose answer changes between calls.
  int dim = 0;
  const Layouts src(
      [&](const Path&, DType, int) { return Layout(line, {Shard{dim}}); });
  for (const int next : {0, 1, 0}) {
    dim = next;
    me.ExpectValue(Collect(me.comm(), mine, src),
                   List({F32({2 - dim, 1 + dim}, {0, 1})}));
  }
}

CONFORMANCE_CASE(Reshard, SplitAlongEachDim, .min_ranks = 7, .max_ranks = 7) {
  const Mesh mesh({2, 3}, {6, 0, 4, 1, 5, 2}, {"dp", "tp"});
  for (const int dim : {0, 1, -1}) {
    std::optional<Communicator> group =
        me.Must(SplitAlong(me.comm(), mesh, dim));
    me.ExpectEq("groups", group.has_value(), me.rank() != 3);
    if (!group.has_value()) continue;
    const Mesh line = mesh.SubMesh({dim == 0 ? "dp" : "tp"}, me.rank());
    me.ExpectValue(
        Tree::List(me.Must(AllGather(*group, me.rank()))),
        List(std::vector<Value>(line.ranks().begin(), line.ranks().end())));
  }
}

CONFORMANCE_CASE(CallSharded, ReshardsWhatDiffersAndPassesTheRest,
                 .min_ranks = 3, .max_ranks = 3) {
  const Mesh pair({2}, {2, 0});
  const Layout rows(pair, {Shard{0}});
  const Layout copies = Layout::Replicated(pair);
  const Opaque handle = {std::make_shared<int>(), "Handle"};
  const double row = me.rank() == 0 ? 1 : 0;
  const Tree x = me.Input(F32({1, 2}, {row, 10 + row}), kPlainOnDevice);
  const Tree args = Tree::Tuple({Tree::List({Tree::List({x, x}), 0.5}),
                                 Tree::Dict({{"handle", handle}})});
  int calls = 0;
  const ShardedOperator op = {
      .output_schema = Tree::Dict({{"y", Spec(me, DType::kF32, {2, 2})},
                                   {"count", Spec(me, DType::kI64, {})},
                                   {"name", "text"}}),
      .output_layout = copies,
      .wanted =
          [&](const Layout& output) {
            return Layouts::List(
                {Layouts::List({Layouts::List({rows, output})})});
          },
      .local = [&](const Tree& given) -> absl::StatusOr<Tree> {
        ++calls;
        me.Expect(me.Must(given[0][0][0].as<Tensor>()).data() ==
                      me.Must(x.as<Tensor>()).data(),
                  "what is in place is passed as it is");
        me.ExpectValue(given[0][1], 0.5);
        me.Expect(me.Must(given[1]["handle"].as<Opaque>()) == handle,
                  "an object is passed as it is");
        return Tree::Dict({{"y", given[0][0][1]},
                           {"count", Tensor::Scalar<int64_t>(4)},
                           {"name", "text"}});
      }};
  const bool inside = me.rank() != 1;
  const Stats before = me.comm().stats();
  const absl::StatusOr<Tree> result =
      CallSharded(me.comm(), inside ? args : Tree(), rows, op);
  me.ExpectEq("bytes", (me.comm().stats() - before).bytes_received,
              inside ? 8 : 0);
  me.ExpectEq("calls", calls, inside ? 1 : 0);
  me.ExpectValue(
      result,
      inside ? Dict({{"y", F32({2, 2}, {0, 10, 1, 11})},
                     {"count", I64({}, {4})},
                     {"name", "text"}})
             : Dict({{"y", F32({0})}, {"count", I64({})}, {"name", Value()}}));
}

CONFORMANCE_CASE(CallSharded, ErrorsOfItsFunctions, .max_ranks = 3) {
  const Layout copies = Layout::Replicated(Mesh({me.size()}));
  const Tree x = me.Input(F32({2}));
  const ShardedOperator good = {
      x, copies, [](const Layout& output) { return Layouts(output); },
      [](const Tree& args) { return args; }};
  const auto call = [&](const ShardedOperator& of_last) {
    return CallSharded(me.comm(), x, copies, me.is_last() ? of_last : good)
        .status();
  };
  ShardedOperator op = good;
  op.wanted = [](const Layout&) {
    return absl::InvalidArgumentError("no rule");
  };
  me.ExpectSharedError(call(op), kBadInput, {"no rule", RankName(me.last())});
  op.wanted = nullptr;
  me.ExpectSharedError(call(op), kBadInput, {"wanted"});
  op = good;
  op.local = nullptr;
  me.ExpectSharedError(call(op), kBadInput, {"local"});
  op.local = [](const Tree&) { return absl::DataLossError("singular"); };
  if (me.is_last()) {
    me.ExpectError(call(op), absl::StatusCode::kDataLoss, {"singular"});
  } else {
    me.ExpectOk(call(op));
  }
  op = good;
  op.output_layout = Layout::Replicated(Mesh({1}, {me.size()}));
  op.wanted = [&](const Layout&) { return Layouts(copies); };
  me.ExpectSharedError(call(op), kBadInput, {"outside the communicator"});
  // The local function may itself communicate.
  op = good;
  op.local = [&](const Tree&) { return AllReduce(me.comm(), 1); };
  op.output_schema = 0;
  me.ExpectValue(CallSharded(me.comm(), x, copies, op), me.size());
}

}  // namespace
}  // namespace treecomm::model
