// What a call costs, by the communicator's counters.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"

namespace treecomm::model {
namespace {

// One tensor, `leaves` times, under keys that start with `prefix`.
Tree Flat(Rank& me, const std::string& prefix, int leaves, const Value& leaf,
          const PlaceOptions& place = kPlainOnDevice) {
  const Tree tensor = me.Input(leaf, place);
  std::vector<std::pair<Key, Tree>> items;
  items.reserve(leaves);
  for (int i = 0; i < leaves; ++i) {
    items.emplace_back(absl::StrCat(prefix, i), tensor);
  }
  return Tree::Dict(std::move(items));
}

// The results of a call in which every rank passes `tree`, to serve as an out.
std::vector<Tree> OutFor(Rank& me, Op op, const Tree& tree) {
  const auto [call, trees] = Uniform(me, {.op = op}, tree);
  return me.Must(Invoke(me.comm(), call, trees, {.copy = true}));
}

// The cost of a call in which every rank passes `tree`, with `out` if given.
Stats Cost(Rank& me, Op op, const Tree& tree, const InvokeOptions& options = {},
           CallSite site = {}) {
  const Stats before = me.comm().stats();
  me.ExpectOk(Try(me, {.op = op}, tree, options), site);
  return me.comm().stats() - before;
}

// Within the size up to which a reduction is small, and past it.
constexpr int64_t kMediumCount = 12'000;
constexpr int64_t kLargeCount = 40'000;

// The most rounds for a known structure with shapes as before.
int UsualRounds(Op op, int64_t count) {
  const bool pairwise = op == Op::kAllToAll || op == Op::kSendRecv;
  return pairwise || (IsReduction(op) && count == kLargeCount) ? 3 : 2;
}

CONFORMANCE_CASE(Cost, SmallHostTreeTakesOneRound, .min_ranks = 2) {
  for (const Op op : kCollectives) {
    if (op == Op::kAllToAll) continue;
    for (const int leaves : {1, 1000}) {
      me.Step(absl::StrCat(OpName(op), " of ", leaves));
      const Tree tree =
          Flat(me, "small " + OpName(op), leaves, F32({}, {1}), kPlainOnHost);
      me.ExpectBetween("rounds at first", Cost(me, op, tree).rounds, 1, 3);
      me.ExpectEq("rounds", Cost(me, op, tree).rounds, 1);
    }
    // Shapes and plain values change at every step of a real job.
    for (int step = 0; step < 3; ++step) {
      const Tree tree =
          me.Input(Dict({{"ids", I64({step + 1, 2})}, {"loss", 0.5 * step}}),
                   kPlainOnHost);
      const int64_t rounds = Cost(me, op, tree).rounds;
      if (step > 0) me.ExpectEq("rounds with new shapes", rounds, 1);
    }
  }
  const Stats before = me.comm().stats();
  me.ExpectOk(Barrier(me.comm()));
  me.ExpectEq("rounds of a barrier", (me.comm().stats() - before).rounds, 1);
}

CONFORMANCE_CASE(Cost, RoundsDoNotGrowWithLeaves, .min_ranks = 2) {
  for (const Op op : kAllOps) {
    for (const int64_t count : {kMediumCount, kLargeCount}) {
      const int usual = UsualRounds(op, count);
      std::vector<int64_t> rounds;
      for (const int leaves : {1, 1000}) {
        me.Step(absl::StrCat(OpName(op), " of ", count, " in ", leaves));
        const Tree tree = Flat(me, absl::StrCat(OpName(op), count, "/"), leaves,
                               F32({count / leaves}));
        me.ExpectBetween("rounds at first", Cost(me, op, tree).rounds, 1,
                         usual + 1);
        rounds.push_back(Cost(me, op, tree).rounds);
        me.ExpectBetween("rounds", rounds.back(), 1, usual);
      }
      // A pair keeps no structure, and a short one can ride in a header.
      if (op == Op::kAllToAll || op == Op::kSendRecv) continue;
      me.ExpectEq("rounds for 1,000 leaves, against 1", rounds[1], rounds[0]);
    }
  }
}

CONFORMANCE_CASE(Cost, RoundsDoNotGrowWithDTypesOrStrides, .min_ranks = 2,
                 .max_ranks = 4) {
  Value mixed = Dict();
  for (int i = 0; HasArithmetic(static_cast<DType>(i / 2)); ++i) {
    const auto dtype = static_cast<DType>(i / 2);
    mixed.Add(i, Of(dtype, {3, i % 8 == 0 ? 24'000 / DTypeSize(dtype) : 5}));
  }
  for (const Op op : kAllOps) {
    me.Step(OpName(op));
    Cost(me, op, me.Input(mixed));
    // A second level takes a round each way.
    const int more = op == Op::kAllReduce && MayAddNodeByNode(me) ? 2 : 0;
    me.ExpectBetween("rounds", Cost(me, op, me.Input(mixed)).rounds, 1,
                     UsualRounds(op, kLargeCount) + more);
  }
}

CONFORMANCE_CASE(Cost, ManyNewShapesOrAnOutAddOneRound, .min_ranks = 2,
                 .max_ranks = 4) {
  for (const Op op : kAllOps) {
    me.Step(OpName(op));
    const int usual = UsualRounds(op, kLargeCount);
    // Shapes of this many dims are more than any slot holds.
    Sizes shape(40, 1);
    shape.back() = 20 + 2 * static_cast<int>(op);
    Cost(me, op, Flat(me, "shapes", 1000, F32(shape)));
    ++shape.back();
    const Tree tree = Flat(me, "shapes", 1000, F32(shape));
    me.ExpectBetween("rounds with new shapes", Cost(me, op, tree).rounds, 1,
                     usual + 1);
    me.ExpectBetween("rounds with shapes as before", Cost(me, op, tree).rounds,
                     1, usual);
    const std::vector<Tree> out = OutFor(me, op, tree);
    me.ExpectBetween("rounds with an out",
                     Cost(me, op, tree, {.out = &out}).rounds, 1, usual + 1);
  }
}

CONFORMANCE_CASE(Cost, PreparedAndUncheckedOnlyMoveData, .min_ranks = 2,
                 .max_ranks = 4) {
  for (const Op op : kAllOps) {
    for (const int64_t count : {int64_t{1000}, kLargeCount}) {
      for (const int leaves : {1, 1000}) {
        me.Step(absl::StrCat(OpName(op), " of ", count, " in ", leaves));
        const int most = IsReduction(op) && count == kLargeCount ? 2 : 1;
        const Tree tree = Flat(me, "bound", leaves, F32({count / leaves}));
        const auto [call, trees] = Uniform(me, {.op = op}, tree);
        absl::StatusOr<Prepared> prepared = Prepare(me.comm(), call, trees);
        if (!me.ExpectOk(prepared.status())) continue;
        const Stats before = me.comm().stats();
        me.ExpectOk(prepared->Run());
        me.ExpectBetween("rounds of a Run", (me.comm().stats() - before).rounds,
                         1, most);
        if (!CanSkipCheck(op)) continue;
        const std::vector<Tree> out = OutFor(me, op, tree);
        const Stats cost = Cost(me, op, tree, {.out = &out, .check = false});
        me.ExpectBetween("unchecked rounds", cost.rounds, 1, most);
        me.ExpectEq("unchecked control bytes", cost.control_bytes, 0);
      }
    }
  }
}

CONFORMANCE_CASE(Cost, NoPaddingTravels, .min_ranks = 2) {
  // Odd sizes, of dtypes that would need padding to be aligned.
  for (const int64_t scale : {1, 3001}) {
    const auto value = [&](int rank) {
      return List({Of(DType::kU8, {rank * scale + 1}),
                   Of(DType::kF64, {rank == 1 ? 3 * scale : 1}),
                   Of(DType::kBF16, {3})});
    };
    const int64_t mine = TensorBytes(value(me.rank()));
    int64_t others = -mine;
    for (int r = 0; r < me.size(); ++r) others += TensorBytes(value(r));
    const bool root = me.rank() == 0;
    const Tree tree = me.Input(value(me.rank()));
    for (const Op op : {Op::kBroadcast, Op::kAllGather, Op::kGather,
                        Op::kConcat, Op::kAllToAll, Op::kSendRecv}) {
      me.Step(absl::StrCat(OpName(op), " at scale ", scale));
      const Stats cost = Cost(me, op, tree);
      int64_t received = others;
      int64_t sent = mine;
      if (op == Op::kBroadcast) {
        received = root ? 0 : TensorBytes(value(0));
        if (!root) sent = 0;
      }
      if (op == Op::kGather) (root ? sent : received) = 0;
      if (op == Op::kSendRecv) received = TensorBytes(value(me.left()));
      // What rides in an agreement reaches every rank, wanted or not.
      me.ExpectBetween("bytes received", cost.bytes_received, received,
                       op == Op::kGather ? others : received);
      me.ExpectBetween("bytes sent", cost.bytes_sent, sent,
                       op == Op::kGather ? mine : sent * me.last());
      me.Expect(cost.control_bytes > 0 && cost.messages >= cost.rounds,
                "control bytes and messages are counted");
    }
  }
}

CONFORMANCE_CASE(Cost, KnownKeysDoNotTravel, .min_ranks = 2, .max_ranks = 4) {
  for (const Op op : {Op::kBroadcast, Op::kAllGather, Op::kConcat}) {
    me.Step(OpName(op));
    const std::string prefix = OpName(op) + std::string(200, 'k');
    Cost(me, op, Flat(me, prefix, 100, F32({2})));
    // A new Tree, with other shapes, on the same keys.
    me.ExpectBetween(
        "control bytes",
        Cost(me, op, Flat(me, prefix, 100, F32({3}))).control_bytes, 1,
        100 * 200 / 4);
  }
}

CONFORMANCE_CASE(Cost, SmallLeavesArePacked, .min_ranks = 2, .max_ranks = 4) {
  const Tree tree = Flat(me, "packed", 1000, Of(DType::kU8, {7, 9}));
  for (const Op op : kAllOps) {
    me.Step(OpName(op));
    Cost(me, op, tree);
    me.ExpectBetween("messages", Cost(me, op, tree).messages, 1,
                     10 * me.size());
  }
}

}  // namespace
}  // namespace treecomm::model
