// Dispatch, Scatter, Undispatch and the Ulysses exchanges.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/arithmetic.h"

namespace treecomm::model {
namespace {

Value Batch(int64_t length) {
  return Dict({{"ids", Iota(DType::kI64, {length})},
               {"hidden", Iota(DType::kF32, {length, 3})},
               {"step", 7}});
}

// Dispatch and Scatter give this rank `rows` of 0, 1, 2 and so on, and
// Undispatch gives them all back.
void ExpectRows(Rank& me, int64_t length, const DispatchOptions& options,
                const std::vector<std::vector<double>>& rows,
                CallSite site = {}) {
  const Value whole = Iota(DType::kI32, {length});
  const std::vector<double>& mine = rows[me.rank()];
  const Tree tree = me.Input(whole);
  for (const absl::StatusOr<Dispatched>& part :
       {Dispatch(me.comm(), tree, options),
        Scatter(me.comm(), me.rank() == 0 ? tree : Tree(), options)}) {
    if (!me.ExpectOk(part.status(), site)) continue;
    me.ExpectValue(part->local, Of(DType::kI32, {std::ssize(mine)}, mine),
                   site);
    for (int r = 0; r < me.size(); ++r) {
      me.ExpectEq("size", part->split.sizes()[r], std::ssize(rows[r]), site);
    }
    me.ExpectValue(Undispatch(me.comm(), part->local, part->split), whole,
                   site);
  }
}

CONFORMANCE_CASE(Sequence, EachRule, .min_ranks = 4, .max_ranks = 4) {
  ExpectRows(me, 5, {}, {{0, 1}, {2}, {3}, {4}});
  ExpectRows(me, 2, {}, {{0}, {1}, {}, {}});
  ExpectRows(me, 1, {}, {{0}, {}, {}, {}});
  ExpectRows(me, 0, {}, {{}, {}, {}, {}});
  ExpectRows(me, 5, {.split = SequenceSplit::FromSizes({0, 3, 0, 2})},
             {{}, {0, 1, 2}, {}, {3, 4}});
  const DispatchOptions zigzag = {.order = SequenceOrder::kZigzag};
  ExpectRows(me, 8, zigzag, {{0, 7}, {1, 6}, {2, 5}, {3, 4}});
  ExpectRows(me, 10, zigzag, {{0, 1, 9}, {2, 3, 8}, {4, 7}, {5, 6}});
  ExpectRows(me, 3, zigzag, {{0}, {1}, {2}, {}});
}

CONFORMANCE_CASE(Sequence, EveryShortLength, .max_ranks = 4) {
  for (const MoveOp op :
       {MoveOp::kDispatch, MoveOp::kScatter, MoveOp::kUndispatch}) {
    for (int64_t length = 0; length <= 2 * me.size() + 1; ++length) {
      for (const bool zigzag : {false, true}) {
        me.Step(absl::StrCat(OpName(op), " of ", length, ", zigzag ", zigzag));
        CheckMove(me, {.op = op, .whole = Batch(length), .zigzag = zigzag});
      }
    }
  }
}

CONFORMANCE_CASE(Sequence, ASplitServesOtherTrees, .max_ranks = 4) {
  const absl::StatusOr<Dispatched> ids =
      Dispatch(me.comm(), me.Input(I64({2, 7})), {.dim = 1});
  if (!me.ExpectOk(ids.status())) return;
  const Value logits = Tuple({Iota(DType::kBF16, {3, 7, 2}), "text"});
  const absl::StatusOr<Dispatched> part =
      Dispatch(me.comm(), me.Input(logits), {.split = ids->split});
  if (!me.ExpectOk(part.status())) return;
  me.Expect(part->split == ids->split, "the split comes back");
  me.ExpectValue(Undispatch(me.comm(), part->local, ids->split), logits);
}

CONFORMANCE_CASE(Sequence, OtherLeavesStayOnTheirRank, .max_ranks = 3) {
  const Opaque socket = {std::make_shared<int>(), "Socket"};
  const SequenceSplit split = SequenceSplit::Balanced(6, me.size());
  const auto around = [&](const Value& tensor) {
    return Tree::List({me.Input(tensor), me.rank(), socket});
  };
  const Tree rows = around(F32({6 / me.size(), 6}));
  const absl::StatusOr<Dispatched> part =
      Dispatch(me.comm(), around(F32({6, 6})));
  if (!me.ExpectOk(part.status())) return;
  for (const Tree& result :
       {part->local, me.Must(Undispatch(me.comm(), rows, split)),
        me.Must(SeqToHeads(me.comm(), rows, split)),
        me.Must(HeadsToSeq(me.comm(), around(F32({6, 1})), split))}) {
    me.ExpectValue(result[1], me.rank());
    me.Expect(me.Must(result[2].as<Opaque>()) == socket,
              "it is the same object");
  }
}

CONFORMANCE_CASE(Sequence, EveryWayToReceive, .max_ranks = 3) {
  for (const MoveOp op : kSequenceOps) {
    // Square, so that a result has the shape of its input, and can replace it.
    for (const int64_t width : {1, 1500}) {
      me.Step(absl::StrCat(OpName(op), " of ", width));
      const Move move = {.op = op,
                         .whole = List({Iota(DType::kF32, {6, 6, width})})};
      CheckMove(me, move, {.place = kPlainOnDevice});
      CheckMove(me, move, {.copy = true, .place = kPlainOnDevice});
      CheckMove(me, move, {.place = kPlainOnHost});
      CheckMove(me, move, {.out = me.is_last() ? Out::kSeparate : Out::kNone});
      CheckMove(me, move, {.out = Out::kInPlace, .place = kPlainOnDevice});
      if (op != MoveOp::kScatter) CheckMove(me, move, {.check = false});
      if (op == MoveOp::kDispatch) continue;
      CheckMove(me, move, {.out = Out::kInPlace, .prepared = true});
    }
  }
}

CONFORMANCE_CASE(Ulysses, RoundTripOfUnevenRows, .min_ranks = 4,
                 .max_ranks = 4) {
  const absl::StatusOr<Dispatched> rows =
      Dispatch(me.comm(), me.Input(Iota(DType::kF32, {5, 4, 2})));
  if (!me.ExpectOk(rows.status())) return;
  const Tree heads = me.Must(SeqToHeads(me.comm(), rows->local, rows->split));
  std::vector<double> numbers;
  for (int row = 0; row < 5; ++row) {
    numbers.push_back(8 * row + 2 * me.rank());
    numbers.push_back(numbers.back() + 1);
  }
  me.ExpectValue(heads, F32({5, 1, 2}, numbers));
  me.ExpectValue(HeadsToSeq(me.comm(), heads, rows->split),
                 me.Must(Read(me.comm(), rows->local)));
}

// In every row, a head holds its own number.
Value Heads(int64_t rows, const std::vector<double>& heads) {
  return F32({rows, std::ssize(heads)}, heads);
}

void ExpectHeads(Rank& me, int64_t query_heads, int64_t kv_heads,
                 const std::vector<std::vector<double>>& queries,
                 const std::vector<std::vector<double>>& keys,
                 CallSite site = {}) {
  const int64_t n = me.size();
  const SequenceSplit split = SequenceSplit::Balanced(n, me.size());
  const Value q = Iota(DType::kF32, {1, query_heads});
  const Tree qk = me.Input(Tuple({q, Iota(DType::kF32, {1, kv_heads})}));
  const Value expected =
      Tuple({Heads(n, queries[me.rank()]), Heads(n, keys[me.rank()])});
  const Tree dealt = me.Must(SeqToHeads(me.comm(), qk, split), site);
  me.ExpectValue(dealt, expected, site);
  for (const int i : {0, 1}) {
    me.ExpectValue(SeqToHeads(me.comm(), qk[i], split,
                              {.groups = kv_heads, .query_heads = query_heads}),
                   expected.children[i], site);
  }
  std::vector<double> repeated;
  for (const std::vector<double>& held : keys) {
    repeated.insert(repeated.end(), held.begin(), held.end());
  }
  me.ExpectValue(HeadsToSeq(me.comm(), dealt, split),
                 Tuple({q, Heads(1, repeated)}), site);
}

CONFORMANCE_CASE(Ulysses, QueriesLandWithTheirKeys, .min_ranks = 4,
                 .max_ranks = 4) {
  ExpectHeads(me, 5, 5, {{0, 1}, {2}, {3}, {4}}, {{0, 1}, {2}, {3}, {4}});
  ExpectHeads(me, 10, 5, {{0, 1, 2, 3}, {4, 5}, {6, 7}, {8, 9}},
              {{0, 1}, {2}, {3}, {4}});
  ExpectHeads(me, 6, 2, {{0, 1}, {2}, {3, 4}, {5}}, {{0}, {0}, {1}, {1}});
  ExpectHeads(me, 3, 1, {{0}, {1}, {2}, {}}, {{0}, {0}, {0}, {0}});
  ExpectHeads(me, 9, 3, {{0, 1, 2}, {3, 4}, {5, 6}, {7, 8}},
              {{0}, {1}, {1, 2}, {2}});
  ExpectHeads(me, 15, 3,
              {{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}, {12, 13, 14}},
              {{0}, {0, 1, 1, 1}, {1, 1, 2, 2}, {2}});
  ExpectHeads(me, 3, 3, {{0}, {1}, {2}, {}}, {{0}, {1}, {2}, {}});
}

// Attention pairs a rank's i-th query with its KV head i / (queries / KV
// heads).
CONFORMANCE_CASE(Ulysses, AnyCountsOfHeads, .staging_bytes = 4096) {
  constexpr int64_t kRows = 40;
  const SequenceSplit split =
      SequenceSplit::Zigzag(kRows * me.size(), me.size());
  const auto numbers = [](int64_t count, int64_t sharing) {
    std::vector<double> all(count);
    for (int64_t i = 0; i < count; ++i) all[i] = static_cast<int>(i / sharing);
    return all;
  };
  for (const int64_t groups : {1, 2, 3, 5, 10}) {
    for (const int64_t sharing : {1, 3, 4}) {
      me.Step(absl::StrCat(groups, " groups of ", sharing));
      // A query holds the number of its KV head.
      const Value q = Heads(kRows, numbers(groups * sharing, sharing));
      const Tree dealt = me.Must(SeqToHeads(
          me.comm(), me.Input(Tuple({q, Heads(kRows, numbers(groups, 1))})),
          split, {.queries = {{0}}}));
      me.ExpectValue(HeadsToSeq(me.comm(), dealt[0], split), q);
      const Value own = me.Must(Read(me.comm(), dealt));
      if (own.children.size() != 2) continue;
      const Array& queries = own.children[0].array;
      const Array& keys = own.children[1].array;
      if (queries.shape[1] == 0 ||
          !me.Expect(keys.shape[1] > 0 && queries.shape[1] % keys.shape[1] == 0,
                     "the KV heads divide the queries")) {
        continue;
      }
      for (int64_t i = 0; i < queries.count(); ++i) {
        me.Expect(Load(queries, i) ==
                      Load(keys, i / (queries.shape[1] / keys.shape[1])),
                  "a query is paired with its KV head");
      }
    }
  }
}

CONFORMANCE_CASE(Sequence, EachLeafHasItsOwnDim, .min_ranks = 2,
                 .max_ranks = 2) {
  const auto batch = [](Value grid, Value positions) {
    return Dict({{"grid", std::move(grid)},
                 {"positions", std::move(positions)},
                 {"scale", F32({}, {0.5})},
                 {"bounds", I64({3}, {0, 1, 2})}});
  };
  const Value whole =
      batch(Iota(DType::kF32, {2, 2}), Iota(DType::kI64, {2, 2}));
  const double r = me.rank();
  const SubtreeDims dims = {
      {{}, -1}, {{"positions"}, 0}, {{"bounds"}, std::nullopt}};
  for (const auto operation : {Dispatch, Scatter}) {
    const absl::StatusOr<Dispatched> part =
        operation(me.comm(), me.Input(whole), {.subtree_dims = dims}, {});
    if (!me.ExpectOk(part.status())) continue;
    me.ExpectValue(part->local, batch(F32({2, 1}, {r, r + 2}),
                                      I64({1, 2}, {2 * r, 2 * r + 1})));
    me.ExpectEq("the split's dim", part->split.dim(), -1);
    me.ExpectValue(
        Undispatch(me.comm(), part->local, part->split, {.subtree_dims = dims}),
        whole);
  }
}

CONFORMANCE_CASE(Sequence, PackedDocuments, .min_ranks = 2, .max_ranks = 2) {
  const Value whole = Iota(DType::kF32, {12});
  const std::vector<double> rows[] = {{0, 3, 4, 5, 10, 11}, {1, 2, 6, 7, 8, 9}};
  for (const auto operation : {Dispatch, Scatter}) {
    const absl::StatusOr<Dispatched> part = operation(
        me.comm(), me.Input(whole),
        {.order = SequenceOrder::kZigzag, .documents = {0, 4, 4, 12}}, {});
    if (!me.ExpectOk(part.status())) continue;
    me.ExpectValue(part->local, F32({6}, rows[me.rank()]));
    me.ExpectValue(Undispatch(me.comm(), part->local, part->split), whole);
    // Other documents give each rank as many rows.
    const SequenceSplit other =
        SequenceSplit::OfDocuments({0, 8, 12}, SequenceOrder::kZigzag, 2);
    me.ExpectSharedError(
        Undispatch(me.comm(), part->local, me.is_last() ? other : part->split)
            .status(),
        kMismatch, {"documents"});
  }
}

CONFORMANCE_CASE(Ulysses, BatchFirstAndZigzag) {
  const auto heads = [&](int64_t each) {
    return Iota(DType::kF32, {2, each * (me.size() + 1), 11, 3});
  };
  for (const MoveOp op : {MoveOp::kSeqToHeads, MoveOp::kHeadsToSeq}) {
    CheckMove(me, {.op = op,
                   .whole = Tuple({heads(4), heads(1), heads(1)}),
                   .dim = -2,
                   .zigzag = true});
  }
}

// The last rank passes `odd`, and the others `usual`.
Tree UnlessLast(Rank& me, const Value& usual, const Value& odd) {
  return me.Input(Dict({{"x", me.is_last() ? odd : usual}}), kWritableOnDevice);
}

CONFORMANCE_CASE(SequenceErrors, LengthsDiffer, .min_ranks = 2,
                 .max_ranks = 4) {
  Communicator& comm = me.comm();
  const std::string last = RankName(me.last());
  const Tree ragged = me.Input(Dict({{"a", F32({5})}, {"b", F32({6, 2})}}));
  me.ExpectSharedError(Dispatch(comm, ragged).status(), kBadInput,
                       {"[\"b\"]", "5", "6"});
  me.ExpectSharedError(Scatter(comm, ragged, {.root = me.last()}).status(),
                       kBadInput, {"[\"b\"]", last});
  me.ExpectSharedError(
      Dispatch(comm, UnlessLast(me, F32({5}), F32({6}))).status(), kMismatch,
      {"[\"x\"]", "f32[5]", "f32[6]", last});
  const Tree six = me.Input(Dict({{"x", F32({6})}}));
  const DispatchOptions five = {.split = SequenceSplit::Balanced(5, me.size())};
  me.ExpectSharedError(Dispatch(comm, six, five).status(), kBadInput,
                       {"[\"x\"]", "5", "6"});
  me.ExpectSharedError(Scatter(comm, six, five).status(), kBadInput,
                       {"[\"x\"]", "5", "6"});
  CheckMove(me, {.op = MoveOp::kDispatch, .whole = Batch(5)});
}

CONFORMANCE_CASE(SequenceErrors, PartsDoNotFit, .min_ranks = 2,
                 .max_ranks = 4) {
  Communicator& comm = me.comm();
  const int64_t n = me.size();
  const SequenceSplit split = SequenceSplit::Balanced(n, me.size());
  const Mentions where = {"[\"x\"]", RankName(me.last())};
  // Rows, which a rank can check alone, and then what only others can.
  Tree tree = UnlessLast(me, F32({1, n}), F32({2, n}));
  me.ExpectSharedError(Undispatch(comm, tree, split).status(), kBadInput,
                       where);
  me.ExpectSharedError(SeqToHeads(comm, tree, split).status(), kBadInput,
                       where);
  tree = UnlessLast(me, F32({n, 1}), F32({n + 1, 1}));
  me.ExpectSharedError(HeadsToSeq(comm, tree, split).status(), kBadInput,
                       where);
  for (const Value& odd :
       {F32({1, 2 * n}), I64({1, n}), F32({1, n, 1}), Value()}) {
    tree = UnlessLast(me, F32({1, n}), odd);
    me.ExpectSharedError(Undispatch(comm, tree, split).status(), kMismatch,
                         where);
    me.ExpectSharedError(PrepareUndispatch(comm, tree, split).status(),
                         kMismatch, where);
    me.ExpectSharedError(SeqToHeads(comm, tree, split).status(), kMismatch,
                         where);
  }
  tree = UnlessLast(me, F32({n, 1, 2}), F32({n, 2, 3}));
  me.ExpectSharedError(HeadsToSeq(comm, tree, split).status(), kMismatch,
                       where);
  tree = UnlessLast(me, F32({n, 1}), F32({n, 2}));
  me.ExpectSharedError(
      HeadsToSeq(comm, tree, split, {.heads = Sizes(n, 1)}).status(), kBadInput,
      where);
}

CONFORMANCE_CASE(SequenceErrors, OptionsDiffer, .min_ranks = 2,
                 .max_ranks = 3) {
  Communicator& comm = me.comm();
  const std::string last = RankName(me.last());
  const Tree square = me.Input(F32({6, 6}));
  for (const DispatchOptions& odd : std::vector<DispatchOptions>{
           {.dim = 1}, {.order = SequenceOrder::kZigzag}}) {
    const DispatchOptions mine = me.is_last() ? odd : DispatchOptions();
    me.ExpectSharedError(Dispatch(comm, square, mine).status(), kMismatch,
                         {last});
    me.ExpectSharedError(Scatter(comm, square, mine).status(), kMismatch,
                         {last});
  }
  me.ExpectSharedError(Scatter(comm, square, {.root = me.rank()}).status(),
                       kMismatch, {"root"});
  // Each gives this rank as many rows.
  const SequenceSplit split = SequenceSplit::Balanced(12, me.size());
  const SequenceSplit mine =
      me.is_last() ? SequenceSplit::Zigzag(12, me.size()) : split;
  const Tree rows = me.Input(F32({12 / me.size(), 12, 12}));
  me.ExpectSharedError(Undispatch(comm, rows, mine).status(), kMismatch,
                       {"zigzag", last});
  me.ExpectSharedError(SeqToHeads(comm, rows, mine).status(), kMismatch,
                       {"zigzag", last});
  me.ExpectSharedError(
      SeqToHeads(comm, rows, split, {.head_dim = me.is_last() ? 2 : 1})
          .status(),
      kMismatch, {last});
  me.ExpectSharedError(
      SeqToHeads(comm, rows, split, {.groups = me.is_last() ? 6 : 12}).status(),
      kMismatch, {"groups", last});
}

CONFORMANCE_CASE(SequenceErrors, BadOptions, .max_ranks = 3) {
  Communicator& comm = me.comm();
  const auto expect = [&](const absl::Status& status, const Mentions& mentions,
                          CallSite site = {}) {
    me.ExpectSharedError(status, kBadInput, mentions, site);
  };
  const int n = me.size();
  const Tree x = me.Input(Dict({{"x", F32({1, 6})}}));
  const SequenceSplit split = SequenceSplit::Balanced(n, n);
  for (const int dim : {2, -3}) {
    const Mentions mentions = {"[\"x\"]", absl::StrCat("dim ", dim)};
    expect(Dispatch(comm, x, {.dim = dim}).status(), mentions);
    expect(Scatter(comm, x, {.dim = dim}).status(), mentions);
    expect(Undispatch(comm, x, SequenceSplit::Balanced(n, n, dim)).status(),
           mentions);
    expect(SeqToHeads(comm, x, split, {.head_dim = dim}).status(), mentions);
  }
  expect(Dispatch(comm, x, {.subtree_dims = {{{"y"}, 0}}}).status(),
         {"[\"y\"]"});
  const Tree xy = Tree::Dict({{"x", x["x"]}, {"y", x["x"]}});
  expect(Dispatch(comm, xy, {.subtree_dims = {{{"y"}, 0}}}).status(),
         {"[\"x\"]", "no entry"});
  expect(Dispatch(comm, x, {.dim = 1, .documents = {2, 4}}).status(),
         {"documents", "from 0"});
  expect(Scatter(comm, x, {.dim = 1, .documents = {0, 2, 4}}).status(),
         {"[\"x\"]", "6", "4"});
  expect(Dispatch(comm, x, {.split = split, .documents = {0, n}}).status(),
         {"documents", "split"});
  expect(SeqToHeads(comm, x, split, {.queries = {{"q"}}}).status(),
         {"queries", "[\"q\"]"});
  expect(Dispatch(comm, x, {.root = 1}).status(), {"root"});
  expect(Scatter(comm, x, {.root = n}).status(), {"root"});
  for (const SequenceSplit& bad :
       {SequenceSplit::Balanced(n + 1, n + 1), SequenceSplit::FromSizes({-1}),
        SequenceSplit::Zigzag(-1, n)}) {
    expect(Dispatch(comm, x, {.split = bad}).status(), {"split"});
    expect(Scatter(comm, x, {.split = bad}).status(), {"split"});
    expect(Undispatch(comm, x, bad).status(), {"split"});
    expect(SeqToHeads(comm, x, bad).status(), {"split"});
    expect(HeadsToSeq(comm, x, bad).status(), {"split"});
  }
  expect(SeqToHeads(comm, x, split, {.head_dim = -2}).status(), {"[\"x\"]"});
  expect(SeqToHeads(comm, x, split, {.groups = 4}).status(),
         {"[\"x\"]", "6", "4"});
  for (const int64_t groups : {0, -1}) {
    expect(SeqToHeads(comm, x, split, {.groups = groups}).status(), {"groups"});
  }
  if (n == 3) {
    expect(
        SeqToHeads(comm, me.Input(F32({1, 2})), split, {.groups = 2}).status(),
        {"2", "3", "query_heads"});
    expect(SeqToHeads(comm, x, split, {.groups = 2, .query_heads = 8}).status(),
           {"[\"x\"]", "6", "8"});
  }
  const Tree heads = me.Input(Dict({{"x", F32({n, 1})}}));
  Sizes negative(n, 1);
  negative[0] = -1;
  for (const Sizes& counts : {Sizes(n + 1, 1), negative}) {
    expect(HeadsToSeq(comm, heads, split, {.heads = counts}).status(),
           {"heads"});
  }
}

}  // namespace
}  // namespace treecomm::model
