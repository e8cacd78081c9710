// Rounds and bytes of sequences and resharding, counted at the transport. Every
// CheckMove also compares the bytes received with what the rank lacked.

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/invoke_move.h"

namespace treecomm::model {
namespace {

// A list of matrices, all with these layouts.
Move Matrices(MoveOp op, int leaves, const Sizes& shape, const Layout& src,
              const Layout& dst) {
  Move move = {.op = op, .whole = List()};
  for (int i = 0; i < leaves; ++i) {
    move.whole.Add(
        i, Of(i % 2 == 0 ? DType::kF32 : DType::kI32, shape, {1.0 * i}));
    if (!HasLayouts(op)) continue;
    if (op != MoveOp::kDistribute) move.src.emplace(Path{i}, src);
    if (op != MoveOp::kCollect) move.dst.emplace(Path{i}, dst);
  }
  return move;
}

CONFORMANCE_CASE(MoveCost, RoundsDoNotGrowWithLeaves, .min_ranks = 2,
                 .max_ranks = 4) {
  const Layout rows(Mesh({me.size()}), {Shard{0}});
  const Layout columns(rows.mesh(), {Shard{1}});
  for (int i = 0; i < kNumMoveOps; ++i) {
    const auto op = static_cast<MoveOp>(i);
    const int data = op == MoveOp::kDispatch ? 0 : 1;
    for (const int leaves : {1, 100}) {
      me.Step(absl::StrCat(OpName(op), " of ", leaves));
      Move move = Matrices(op, leaves, {5, 4}, rows, columns);
      move.whole = Tagged(OpName(op), move.whole);
      me.ExpectBetween("rounds at first", CheckMove(me, move).rounds, 1,
                       3 + data);
      me.ExpectBetween("rounds", CheckMove(me, move).rounds, 1, 1 + data);
      if (CanPrepare(op)) {
        me.ExpectEq("rounds of a Run",
                    CheckMove(me, move, {.prepared = true}).rounds, data);
      }
      if (!CanSkipCheck(op)) continue;
      move.declared = true;
      if (op == MoveOp::kHeadsToSeq) {
        move.heads.assign(me.size(), 0);
        move.heads[0] = 4;
      }
      me.ExpectEq("unchecked rounds",
                  CheckMove(me, move, {.check = false}).rounds, data);
    }
  }
}

CONFORMANCE_CASE(MoveCost, LeavesInPlaceCostNothing, .min_ranks = 2,
                 .max_ranks = 4) {
  const Mesh line({me.size()});
  const Layout rows(line, {Shard{0}});
  const Layout terms(line, {Partial{}});
  const Layout copies = Layout::Replicated(line);
  for (const Move& local :
       {Matrices(MoveOp::kReshard, 3, {9, 2}, rows, rows),
        Matrices(MoveOp::kReshard, 3, {9, 2}, terms, terms),
        Matrices(MoveOp::kReshard, 3, {9, 2}, copies, rows),
        Matrices(MoveOp::kReshard, 3, {9, 2}, copies, terms),
        Matrices(MoveOp::kReshard, 3, {9, 2}, rows, terms)}) {
    CheckMove(me, local);
    const Stats cost = CheckMove(me, local);
    me.ExpectEq("rounds", cost.rounds, 1);
    me.ExpectEq("bytes", cost.bytes_sent + cost.bytes_received, 0);
  }
}

CONFORMANCE_CASE(MoveCost, PartialCostsAReduceScatter, .min_ranks = 2) {
  const int64_t n = me.size();
  const Mesh line({n});
  const Layout terms(line, {Partial{}});
  const int64_t share = int64_t{3} * 10 * 4;
  const auto cost = [&](const Layout& dst) {
    return CheckMove(me, Matrices(MoveOp::kReshard, 3, {n, 10}, terms, dst),
                     {.prepared = true});
  };
  const Stats scatter = cost({line, {Shard{0}}});
  me.ExpectEq("rounds to shards", scatter.rounds, 1);
  me.ExpectEq("bytes to shards", scatter.bytes_received, (n - 1) * share);
  const Stats gather = cost(Layout::Replicated(line));
  me.ExpectBetween("rounds to replicas", gather.rounds, 1, 2);
  me.ExpectBetween("bytes to replicas", gather.bytes_received, n * share,
                   2 * (n - 1) * share);
}

CONFORMANCE_CASE(MoveCost, PartialToTheSameBoxesOfAnotherMesh, .min_ranks = 4,
                 .max_ranks = 4) {
  const Stats cost =
      CheckMove(me,
                Matrices(MoveOp::kReshard, 3, {8, 10}, {Mesh({4}), {Partial{}}},
                         {Mesh({2, 2}), {Shard{0}, Shard{0}}}),
                {.prepared = true});
  me.ExpectEq("rounds", cost.rounds, 1);
  me.ExpectEq("bytes", cost.bytes_received, int64_t{3} * 3 * 20 * 4);
}

CONFORMANCE_CASE(MoveCost, PartialToOneRowIsReducedByAll, .min_ranks = 4) {
  const int64_t n = me.size();
  const Mesh line({n});
  const Stats cost =
      CheckMove(me,
                Matrices(MoveOp::kReshard, 1, {1, 10 * n}, {line, {Partial{}}},
                         {line, {Shard{0}}}),
                {.prepared = true});
  me.ExpectEq("bytes", cost.bytes_received,
              (me.rank() == 0 ? 2 : 1) * (n - 1) * 10 * 4);
}

// Large enough that a backend's own sum serves.
CONFORMANCE_CASE(MoveCost, LargeReduceScatter, .min_ranks = 2, .max_ranks = 3) {
  const Mesh line({me.size()});
  for (const int dim : {0, 1}) {
    const Stats cost =
        CheckMove(me,
                  Matrices(MoveOp::kReshard, 2, {250, 202}, {line, {Partial{}}},
                           {line, {Shard{dim}}}),
                  {.prepared = true});
    me.ExpectEq("rounds", cost.rounds, 1);
  }
}

CONFORMANCE_CASE(MoveCost, RoundsFollowWhatOneRankMoves, .min_ranks = 8,
                 .staging_bytes = 64 << 10) {
  const Layout terms(Mesh({8}), {Partial{}});
  const Layout rows(Mesh({2, 4}), {Shard{0}, Shard{0}});
  me.ExpectEq("small partial leaves",
              CheckMove(me, Matrices(MoveOp::kReshard, 100, {8}, terms, rows),
                        {.prepared = true})
                  .rounds,
              1);
  const Layout low = Layout::Replicated(Mesh({4}));
  const Layout high = Layout::Replicated(Mesh({4}, {4, 5, 6, 7}));
  me.ExpectEq("replicas to replicas",
              CheckMove(me, Matrices(MoveOp::kReshard, 1, {6000}, low, high),
                        {.prepared = true})
                  .rounds,
              1);
}

CONFORMANCE_CASE(MoveCost, ReplicasShareTheSendingOfAGrid, .min_ranks = 8) {
  const Layout grid(Mesh({2, 2}, {4, 5, 6, 7}), {Shard{0}, Shard{1}});
  const Stats cost =
      CheckMove(me, Matrices(MoveOp::kReshard, 1, {8, 8},
                             Layout::Replicated(Mesh({4})), grid));
  me.ExpectEq("bytes sent", cost.bytes_sent, me.rank() < 4 ? 16 * 4 : 0);
}

CONFORMANCE_CASE(MoveCost, ReplicasShareTheSending, .min_ranks = 4,
                 .max_ranks = 4) {
  const Layout src = Layout::Replicated(Mesh({2}, {0, 1}));
  const Mesh into({2}, {2, 3});
  constexpr int64_t kBytes = int64_t{2} * 8 * 8 * 4;
  const auto sent = [&](const Layout& dst) {
    return CheckMove(me, Matrices(MoveOp::kReshard, 2, {8, 8}, src, dst))
        .bytes_sent;
  };
  const bool sends = me.rank() < 2;
  me.ExpectEq("to shards", sent({into, {Shard{0}}}), sends ? kBytes / 2 : 0);
  me.ExpectEq("to replicas", sent(Layout::Replicated(into)),
              sends ? kBytes : 0);
  me.ExpectEq("to one rank", sent(Layout::Replicated(Mesh({1}, {3}))),
              sends ? kBytes / 2 : 0);
}

CONFORMANCE_CASE(MoveCost, DeclaredShapesDoNotTravel, .min_ranks = 2,
                 .max_ranks = 2) {
  const Layout rows(Mesh({2}), {Shard{0}});
  std::vector<int64_t> control;
  for (const int leaves : {1, 500}) {
    for (const int64_t width : {2, 3}) {
      Move move = Matrices(MoveOp::kReshard, leaves, {3, width}, rows,
                           Layout::Replicated(rows.mesh()));
      move.declared = true;
      const Stats cost = CheckMove(me, move);
      me.ExpectEq("rounds", cost.rounds, 2);
      control.push_back(cost.control_bytes);
    }
  }
  me.ExpectBetween("control bytes", control.back(), 1, control.front() + 16);
}

}  // namespace
}  // namespace treecomm::model
