// TransferParts. The random cases cover its results and its bytes.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/arithmetic.h"
#include "treecomm/tests/model/transfer.h"

namespace treecomm::model {
namespace {

constexpr DType kFloats[] = {DType::kF8E4M3FN, DType::kF8E5M2, DType::kF16,
                             DType::kBF16,     DType::kF32,    DType::kF64};

Parts Whole(const Path& name, const Tensor& tensor) {
  Parts parts;
  parts.Add(name, tensor);
  return parts;
}

Tensor Rows(Rank& me, const Tensor& tensor, int64_t start, int64_t size) {
  return me.Must(tensor.Slice(0, start, size));
}

// Rank 0 has `have`, and the last rank wants `want`.
absl::Status FirstToLast(Rank& me, const Parts& have, const Parts& want,
                         TransferOptions options = {}) {
  if (!me.is_last()) options.fills = {};
  return TransferParts(me.comm(), me.rank() == 0 ? have : Parts(),
                       me.is_last() ? want : Parts(), options);
}

CONFORMANCE_CASE(Transfer, FusesRowsIntoOneTensor) {
  const int64_t n = me.size();
  const Layout rows(Mesh({n}), {Shard{0}});
  Parts have;
  have.Add({"q"}, me.OnDevice(Iota(DType::kF32, {2, 2}, 4 * me.rank())), rows,
           me.rank(), {2 * n, 2});
  have.Add({"k"},
           me.OnDevice(Iota(DType::kF32, {1, 2}, -2 * n + 2 * me.rank())), rows,
           me.rank(), {n, 2});
  const Tensor fused = me.OnDevice(F32({3 * n, 2}, {99}));
  Parts want = Tree::Dict(
      {{"k", Rows(me, fused, 0, n)}, {"q", Rows(me, fused, n, 2 * n)}});
  me.ExpectOk(TransferParts(me.comm(), have, want, {.fills = Tree(fused)}));
  me.ExpectValue(Tree(fused), Iota(DType::kF32, {3 * n, 2}, -2 * n));
}

CONFORMANCE_CASE(Transfer, CastsEveryPair, .min_ranks = 2, .max_ranks = 2) {
  if (!me.comm().device().can_cast()) return;
  Random shared("casts");
  Shipment shipment = {.cast = true};
  for (const DType from : kFloats) {
    for (const DType to : kFloats) {
      const int whole = static_cast<int>(shipment.wholes.size());
      shipment.wholes.push_back(RandomArray(from, {9, 67}, shared));
      shipment.had.push_back({0, whole, from, {0, 0}, {9, 67}});
      for (const int rank : {0, 1}) {
        shipment.wanted.push_back({rank, whole, to, {0, 0}, {9, 67}});
      }
    }
  }
  CheckScript(me, ScriptOf(shipment));
  CheckScript(me, ScriptOf(shipment),
              {.prepared = true, .place = kPlainOnDevice});
}

CONFORMANCE_CASE(Transfer, ReplicasShareTheSending, .min_ranks = 3) {
  const int64_t replicas = me.last();
  // One large tensor, and many small ones.
  for (const auto& [count, size] :
       {std::pair(int64_t{1}, 4096 * replicas), {4 * replicas, 3}}) {
    me.Step(absl::StrCat(count, " tensors"));
    Parts parts;
    for (int64_t i = 0; i < count; ++i)
      parts.Add({i}, me.OnDevice(F32({size})));
    const Stats before = me.comm().stats();
    me.ExpectOk(TransferParts(me.comm(), me.is_last() ? Parts() : parts,
                              me.is_last() ? parts : Parts()));
    const int64_t sent = (me.comm().stats() - before).bytes_sent;
    // The receiver's neighbours, if it has some, send it all.
    const int64_t neighbours =
        me.Must(me.Must(Broadcast(me.comm(), std::ssize(me.comm().neighbours()),
                                  {.root = me.last()}))
                    .as<int64_t>());
    if (!me.is_last() && (neighbours == 0 || neighbours == replicas) &&
        me.comm().backend() != "nccl") {
      me.ExpectEq("bytes", sent, 4 * count * size / replicas);
    }
  }
}

CONFORMANCE_CASE(Transfer, ATiedTensorIsWrittenOnce, .min_ranks = 2,
                 .max_ranks = 3) {
  const Tensor source = me.OnDevice(Iota(DType::kF32, {5}));
  for (const Tree& have :
       {Tree::Dict({{"embed", source}, {"head", source}}),
        Tree::Dict({{"embed", source}}), Tree::Dict({{"head", source}})}) {
    me.Step(have.ToString());
    const Tensor tied = me.OnDevice(F32({5}));
    const Stats before = me.comm().stats();
    me.ExpectOk(
        FirstToLast(me, have, Tree::Dict({{"embed", tied}, {"head", tied}})));
    me.ExpectEq("bytes", (me.comm().stats() - before).bytes_received,
                me.is_last() ? 20 : 0);
    if (me.is_last()) me.ExpectValue(Tree(tied), Iota(DType::kF32, {5}));
  }
  // The source may want what it has.
  const Tensor own = me.rank() == 0 ? source : me.OnDevice(F32({5}));
  const Tree both = Tree::Dict({{"head", own}, {"embed", own}});
  me.ExpectOk(TransferParts(
      me.comm(), me.rank() == 0 ? Whole({"embed"}, own) : Parts(), both));
  me.ExpectValue(Tree(own), Iota(DType::kF32, {5}));
}

CONFORMANCE_CASE(Transfer, ReportsProgress, .min_ranks = 2, .max_ranks = 2,
                 .staging_bytes = 4096) {
  const Parts parts = Whole({}, me.OnDevice(F32({5000})));
  std::vector<int64_t> done;
  const TransferOptions options = {
      .progress = [&](int64_t bytes, int64_t total) {
        me.ExpectEq("the total", total, 20'000);
        me.ExpectBetween("the bytes", bytes, done.empty() ? 0 : done.back() + 1,
                         done.empty() ? 0 : done.back() + 4096);
        done.push_back(bytes);
        return absl::OkStatus();
      }};
  me.ExpectOk(FirstToLast(me, parts, parts, options));
  me.Expect(!done.empty() && done.back() == 20'000, "it reaches the total");
  const std::vector<int64_t> blocking = std::exchange(done, {});
  absl::StatusOr<Prepared> prepared =
      PrepareTransfer(me.comm(), me.is_last() ? Parts() : parts,
                      me.is_last() ? parts : Parts(), options);
  me.Expect(done.empty(), "preparing reports nothing");
  if (me.ExpectOk(prepared.status())) me.ExpectOk(prepared->Run());
  me.Expect(done == blocking, "a run reports as a call does");
}

CONFORMANCE_CASE(TransferErrors, TheSidesDoNotFit, .min_ranks = 2,
                 .max_ranks = 3) {
  const std::string last = RankName(me.last());
  const Tensor source = me.OnDevice(F32({4, 3}, {1}));
  const Tensor target = me.OnDevice(F32({4, 3}, {2}));
  const Parts have = Whole({"layer", "weight"}, source);
  const Parts want = Whole({"layer", "weight"}, target);
  const std::string name = R"(["layer"]["weight"])";
  me.ExpectSharedError(
      FirstToLast(me, have, Whole({"layer", "wieght"}, target)), kMismatch,
      {R"(["wieght"])", last + " wants the box [0:4, 0:3]",
       "the nearest name is " + name});
  Parts top;
  top.Add({"layer", "weight"}, Rows(me, source, 0, 3), {0, 0}, {4, 3});
  me.ExpectSharedError(FirstToLast(me, top, want), kMismatch,
                       {name, "[3:4, 0:3], which no rank has"});
  top = {};
  top.Add({"layer", "weight"}, Rows(me, target, 0, 3), {0, 0}, {4, 3});
  me.ExpectSharedError(
      FirstToLast(me, have, top), kMismatch,
      {name, "rank 0 has the box [3:4, 0:3], which no rank wants"});
  me.ExpectSharedError(
      FirstToLast(me, have, Whole({"layer", "weight"}, Rows(me, target, 0, 3))),
      kMismatch, {name, "f32[4,3]", "f32[3,3]", last});
  const Parts halves =
      Whole({"layer", "weight"}, me.OnDevice(Of(DType::kBF16, {4, 3})));
  me.ExpectSharedError(FirstToLast(me, have, halves), kMismatch,
                       {name, "bf16", "pass cast"});
  if (me.comm().device().can_cast()) {
    me.ExpectSharedError(
        FirstToLast(me, have,
                    Whole({"layer", "weight"}, me.OnDevice(I64({4, 3}))),
                    {.cast = true}),
        kMismatch, {name, "i64", "only between"});
    me.ExpectSharedError(FirstToLast(me, have, want, {.cast = me.is_last()}),
                         kMismatch, {"cast", last});
  }
  me.ExpectValue(Tree(target), F32({4, 3}, {2}));

  me.ExpectOk(FirstToLast(me, have, top, {.unused = Unused::kIgnore}));
  if (me.is_last()) {
    me.ExpectValue(Tree(target),
                   F32({4, 3}, {1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2}));
  }
}

CONFORMANCE_CASE(TransferErrors, FillsFindsWhatWouldStayStale, .max_ranks = 2) {
  const Tensor source = me.OnDevice(F32({4, 3}));
  const Tensor fused = me.OnDevice(F32({4, 6}));
  const Parts have = Tree::Dict({{"a", source}, {"b", source}});
  const auto fill = [&](int64_t start, int64_t step, bool both,
                        const Tensor& filled) {
    Parts want = Whole({"a"}, me.Must(fused.Slice(1, 0, 3, step)));
    if (both) want.Add({"b"}, me.Must(fused.Slice(1, start, 3, step)));
    return FirstToLast(
        me, have, want,
        {.unused = Unused::kIgnore, .fills = Whole({"ab"}, filled)});
  };
  me.ExpectOk(fill(3, 1, true, fused));
  me.ExpectOk(fill(1, 2, true, me.Must(fused.Transpose(0, 1))));
  me.ExpectOk(fill(1, 2, true, me.Must(fused.Slice(1, 1, 4))));
  me.ExpectOk(fill(3, 1, false, me.Must(fused.Slice(1, 1, 2))));
  me.ExpectSharedError(fill(3, 1, false, fused), kBadInput,
                       {R"(fills at ["ab"])", "from [0,3] to [0,5]"});
  me.ExpectSharedError(fill(1, 2, false, me.Must(fused.Slice(1, 4, 4, -1))),
                       kBadInput, {"from [0,3] to [0,3]"});
  me.ExpectSharedError(fill(3, 1, true, me.OnDevice(F32({2}))), kBadInput,
                       {R"(["ab"])", "any of its elements"});
}

CONFORMANCE_CASE(TransferErrors, BadParts, .max_ranks = 2) {
  const Tensor x = me.OnDevice(F32({4}));
  const Parts have = Whole({"x"}, me.OnDevice(F32({4})));
  const auto expect = [&](const Parts& want, const Mentions& mentions,
                          CallSite site = {}) {
    me.ExpectSharedError(FirstToLast(me, have, want), kBadInput, mentions,
                         site);
  };
  for (const Dims& offset : {Dims{1}, Dims{-1}, Dims{0, 0}}) {
    Parts outside;
    outside.Add({"x"}, x, offset, {4});
    expect(outside, {R"(want at ["x"])", "does not fit"});
  }
  Parts partial;
  partial.Add({"x"}, x, Layout(Mesh({1}), {Partial{}}), 0, {4});
  expect(partial, {R"(["x"])", "Reshard"});
  expect(Tree::Dict({{"x", 1.5}}), {R"(["x"])", "1.5"});
  expect(Tree::Dict({{"x", x}, {"y", Rows(me, x, 1, 2)}}),
         {R"(want at ["x"] overlaps want at ["y"])"});
  expect(Whole({"x"}, me.Must(Tensor::Wrap(x.data(), DType::kF32, {4},
                                           {.location = x.location()}))),
         {R"(["x"] is read-only)"});
  me.ExpectSharedError(
      TransferParts(me.comm(), Whole({"x"}, x), Whole({"y"}, x)), kBadInput,
      {R"(want at ["y"] overlaps have at ["x"])"});
}

}  // namespace
}  // namespace treecomm::model
