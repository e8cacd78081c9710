// Where results go: `out` trees, shared memory, and prepared operations.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

// A tree that every operation takes.
Value Pair(int rank, int64_t rows) {
  return Dict({{"w", Iota(DType::kF32, {rows, 3}, rank)},
               {"b", Iota(DType::kI32, {rows, 3}, -rank)}});
}

Call PairCall(const Rank& me, Op op, int64_t rows = 2) {
  return WithInputs(Rooted(op, me.last()), me.size(),
                    [&](int rank) { return Pair(rank, rows); });
}

std::vector<Tree> Inputs(Rank& me, const Call& call) {
  std::vector<Tree> trees;
  for (const Value& value : call.inputs[me.rank()]) {
    trees.push_back(me.Input(value, kPlainOnDevice));
  }
  return trees;
}

CONFORMANCE_CASE(Memory, EveryWayToReceive, .max_ranks = 4) {
  for (const Op op : kAllOps) {
    for (const int64_t rows : {2, 6000}) {
      const Call call = PairCall(me, op, rows);
      me.Step(absl::StrCat(OpName(op), " of ", rows));
      CheckCall(me, call, {.place = kPlainOnDevice});
      CheckCall(me, call, {.copy = true, .place = kPlainOnDevice});
      CheckCall(me, call, {.place = kPlainOnHost});
      CheckCall(me, call, {.out = me.is_last() ? Out::kSeparate : Out::kNone});
      CheckCall(me, call, {.out = Out::kInPlace, .place = kPlainOnDevice});
      CheckCall(me, call, {.out = Out::kInPlace, .prepared = true});
    }
  }
}

// Makes the call with a right `out` that `spoil` has changed on the last rank,
// and expects that it fails and writes nothing there.
void ExpectOutFails(Rank& me, const Call& call,
                    absl::FunctionRef<void(Tree& out, const Tree& in)> spoil,
                    absl::StatusCode code, Mentions mentions,
                    CallSite site = {}) {
  const std::vector<Tree> inputs = Inputs(me, call);
  std::vector<Value> poisoned;
  for (const Value& value : Expected(call, me.last())) {
    poisoned.push_back(Poisoned(value));
  }
  const Placed placed = me.Must(
      Placed::Create(me.comm(), poisoned, me.random(), kPlainOnDevice), site);
  std::vector<Tree> out = placed.trees();
  spoil(out[0], inputs[0]);
  mentions.push_back(RankName(me.last()));
  const InvokeOptions options = {.out = me.is_last() ? &out : nullptr};
  me.ExpectSharedError(Invoke(me.comm(), call, inputs, options).status(), code,
                       mentions, site);
  me.ExpectSharedError(Prepare(me.comm(), call, inputs, options).status(), code,
                       mentions, site);
  me.ExpectOk(placed.CheckUnwritten(me.comm()), site);
}

CONFORMANCE_CASE(Memory, OutMustMatchTheResult, .min_ranks = 2,
                 .max_ranks = 3) {
  for (const Op op : kCollectives) {
    for (const int64_t rows : {2, 6000}) {
      me.Step(absl::StrCat(OpName(op), " of ", rows));
      Call call = PairCall(me, op, rows);
      if (op == Op::kBroadcast) call.root = 0;
      // In a reduction a rank can tell from its own input.
      const absl::StatusCode code = IsReduction(op) ? kBadInput : kMismatch;
      const Sizes shape = Expected(call, me.last())[0].Find("w")->array.shape;
      for (const Value& wrong :
           {F32({shape[1], shape[0] + 1}), F32({shape[0], 3, 1}),
            Of(DType::kI32, shape), Value(1.0), List({F32(shape)})}) {
        const Tree leaf = me.Out(wrong);
        ExpectOutFails(
            me, call,
            [&](Tree& out, const Tree&) { me.ExpectOk(out.Set({"w"}, leaf)); },
            code, {"[\"w\"]"});
      }
      ExpectOutFails(
          me, call,
          [&](Tree& out, const Tree&) { me.ExpectOk(out.Erase({"w"})); }, code,
          {"[\"w\"]"});
      ExpectOutFails(
          me, call,
          [&](Tree& out, const Tree&) { me.ExpectOk(out.Set({"more"}, 1)); },
          code, {"[\"more\"]"});
    }
  }
}

CONFORMANCE_CASE(Memory, OutOfAReductionHasTheResultsDType, .max_ranks = 3) {
  const Tree counts = me.Input(Dict({{"n", I64({2}, {1})}}), kPlainOnDevice);
  me.ExpectSharedError(
      AllReduce(me.comm(), counts, {.op = ReduceOp::kMean, .out = &counts})
          .status(),
      kBadInput, {"[\"n\"]", "f64[2]"});
}

CONFORMANCE_CASE(Memory, OutMustHaveTheUnionOfKeys, .min_ranks = 2,
                 .max_ranks = 3) {
  const Value both = Dict({{"a", F32({})}, {"b", F32({})}});
  const Tree mine =
      me.Input(me.is_last() ? Dict({{"a", F32({})}}) : both, kPlainOnDevice);
  me.ExpectSharedError(
      AllReduce(me.comm(), mine, {.missing = Missing::kSkip, .out = &mine})
          .status(),
      kMismatch, {"[\"b\"]", RankName(me.last())});
}

Tensor View(Rank& me, const Tensor& base, int64_t first, DType dtype,
            Shape shape, Shape strides = {}) {
  return me.Must(Tensor::Wrap(
      static_cast<char*>(base.mutable_data()) + first * DTypeSize(dtype), dtype,
      shape, {strides, base.location(), base.owner()}));
}

CONFORMANCE_CASE(Memory, OutMustBeWritableAndApart, .max_ranks = 3) {
  using Spoiler = absl::FunctionRef<Tensor(const Tensor& w, const Tree& out)>;
  for (const Op op : kCollectives) {
    me.Step(OpName(op));
    const Call call = PairCall(me, op);
    const auto expect_refused = [&](Spoiler spoiler, CallSite site = {}) {
      ExpectOutFails(
          me, call,
          [&](Tree& out, const Tree&) {
            const Tensor w = me.Must(out["w"].as<Tensor>());
            me.ExpectOk(out.Set({"w"}, spoiler(w, out)));
          },
          kBadInput, {"[\"w\"]"}, site);
    };
    expect_refused([&](const Tensor& w, const Tree&) {  // Read-only.
      return me.Must(Tensor::Wrap(w.data(), w.dtype(), w.shape(),
                                  {{}, w.location(), w.owner()}));
    });
    expect_refused([&](const Tensor& w, const Tree&) {  // On another device.
      return me.Must(Tensor::Wrap(w.mutable_data(), w.dtype(), w.shape(),
                                  {{}, Location::Cuda(99), w.owner()}));
    });
    expect_refused([&](const Tensor& w, const Tree&) {  // Expanded.
      return View(me, w, 0, w.dtype(), w.shape(), {0, 1});
    });
    expect_refused([&](const Tensor& w, const Tree&) {  // A sliding window.
      return View(me, w, 0, w.dtype(), w.shape(), {2, 1});
    });
    expect_refused([&](const Tensor& w, const Tree& out) {  // Another leaf.
      return View(me, me.Must(out["b"].as<Tensor>()), 0, w.dtype(), w.shape());
    });
  }
}

CONFORMANCE_CASE(Memory, OutOverlapsItsInputExactlyOrNotAtAll, .max_ranks = 3) {
  const Tensor base = me.OnDevice(Iota(DType::kF32, {16}));
  const auto at = [&](int64_t first, Shape strides = {}) {
    return View(me, base, first, DType::kF32, {2, 2}, strides);
  };
  const Tree input = Tree::Dict({{"a", at(0)}, {"b", at(8)}});
  for (const Op op : {Op::kBroadcast, Op::kAllReduce}) {
    for (const std::vector<Tree>& out : std::vector<std::vector<Tree>>{
             {Tree::Dict({{"a", at(3)}, {"b", at(8)}})},
             {Tree::Dict({{"a", at(0, {1, 2})}, {"b", at(8)}})},
             {Tree::Dict({{"a", at(8)}, {"b", at(12)}})}}) {
      me.ExpectSharedError(Try(me, Rooted(op, me.last()), input,
                               {.out = me.is_last() ? &out : nullptr}),
                           kBadInput, {"[\"a\"]", RankName(me.last())});
    }
  }
  // Writing one of two tied leaves in place would change the other.
  const Tree tied = Tree::Dict({{"a", at(0)}, {"b", at(0)}});
  const Tree out = Tree::Dict({{"a", at(0)}, {"b", at(8)}});
  me.ExpectSharedError(AllReduce(me.comm(), tied, {.out = &out}).status(),
                       kBadInput, {"[\"a\"]"});
  me.ExpectValue(base, Iota(DType::kF32, {16}));
}

CONFORMANCE_CASE(Memory, InterleavedViewsDoNotOverlap) {
  const Tensor fused = me.OnDevice(F32({2, 3}, {1, 0, 0, 2, 0, 0}));
  const auto column = [&](int c) { return me.Must(fused.Slice(1, c, 1)); };
  const Tree out = Tree::List({column(1), column(2)});
  me.ExpectOk(
      AllReduce(me.comm(), Tree::List({column(0), column(0)}), {.out = &out})
          .status());
  const double n = me.size();
  me.ExpectValue(fused, F32({2, 3}, {1, n, n, 2, 2 * n, 2 * n}));
}

CONFORMANCE_CASE(Memory, GatherIntoTheRowsOfOneTensor) {
  for (const int64_t width : {3, 20'000}) {
    const Tensor table =
        me.OnDevice(F32({me.size(), width}, {1.0 * me.rank()}));
    std::vector<Tree> rows;
    std::vector<double> numbers;
    for (int r = 0; r < me.size(); ++r) {
      rows.emplace_back(me.Must(table.Slice(0, r, 1)));
      numbers.insert(numbers.end(), width, r);
    }
    me.ExpectOk(AllGather(me.comm(), rows[me.rank()], {.out = &rows}).status());
    me.ExpectValue(table, F32({me.size(), width}, numbers));
  }
}

CONFORMANCE_CASE(Memory, OutNeedsATreeForEachRank, .max_ranks = 3) {
  for (const Op op : {Op::kAllGather, Op::kGather, Op::kAllToAll}) {
    for (const int count : {me.size() - 1, me.size() + 1}) {
      const std::vector<Tree> out(count, 0);
      me.ExpectSharedError(Try(me, Rooted(op, me.last()), 1,
                               {.out = me.is_last() ? &out : nullptr}),
                           kBadInput, {RankName(me.last())});
    }
  }
}

CONFORMANCE_CASE(Memory, OutOfARankWithNoResultIsIgnored, .min_ranks = 2,
                 .max_ranks = 3) {
  const Value junk = Iota(DType::kI8, {5});
  const std::vector<Tree> out = {me.OnDevice(junk)};
  for (const Op op : {Op::kReduce, Op::kGather}) {
    me.ExpectOk(Try(me, {.op = op}, me.Input(F32({2})),
                    {.out = me.rank() == 0 ? nullptr : &out}));
  }
  me.ExpectValue(out[0], junk);
}

CONFORMANCE_CASE(Memory, PreparedCallsInterleave) {
  const auto value = [](double x) {
    return List({F32({3}, {x}), F32({20'000}, {-x})});
  };
  Value mine = value(0);
  Placed input = me.Must(
      Placed::Create(me.comm(), {mine}, me.random(), kWritableOnDevice));
  absl::StatusOr<Prepared> most =
      PrepareAllReduce(me.comm(), input.trees()[0], {.op = ReduceOp::kMax});
  if (!me.ExpectOk(most.status())) return;
  // Bound to the other's result, which it alone keeps alive in the end.
  absl::StatusOr<Prepared> ring =
      PrepareSendRecv(me.comm(), most->result(), me.right(), me.left());
  if (!me.ExpectOk(ring.status())) return;
  for (int step = 1; step <= 3; ++step) {
    mine = value(step * (me.rank() + 1));
    me.ExpectOk(input.Write(me.comm(), {mine}));
    me.ExpectOk(most->Run());
    me.ExpectValue(Broadcast(me.comm(), step), step);
    me.ExpectOk(ring->Run());
  }
  most = absl::CancelledError();
  input = Placed();
  Prepared moved = *std::move(ring);
  me.ExpectOk(moved.Run());
  me.ExpectValue(moved.result(),
                 List({F32({3}, {3.0 * me.size()}), F32({20'000}, {-3})}));
}

CONFORMANCE_CASE(Memory, PreparedOutlivesItsHandle, .max_ranks = 3) {
  std::optional<Communicator> child = me.Must(Split(me.comm(), 0));
  if (!me.Expect(child.has_value(), "there is a child")) return;
  absl::StatusOr<Prepared> sum =
      PrepareAllReduce(*child, me.OnDevice(I64({2}, {1})));
  child.reset();
  if (!me.ExpectOk(sum.status())) return;
  me.ExpectOk(sum->Run());
  me.ExpectValue(sum->result(), I64({2}, {1.0 * me.size()}));
}

}  // namespace
}  // namespace treecomm::model
