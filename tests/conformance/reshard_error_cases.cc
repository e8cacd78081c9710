// Bad input to resharding, after which the communicator is still usable.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/invoke_move.h"

namespace treecomm::model {
namespace {

constexpr char kLeaf[] = "[\"m\"][\"w\"]";

// The leaf at fault, beside one that is fine.
Value Around(const Value& leaf) {
  return Dict({{"a", F32({2, 2})}, {"m", Dict({{"w", leaf}})}});
}

Layouts AtLeaf(const Layout& layout) { return Layouts::Dict({{"m", layout}}); }

CONFORMANCE_CASE(ReshardErrors, BadLayoutWithNoOtherSide, .max_ranks = 2) {
  const Tree tree = me.Input(Around(I64({4, 4})), kWritableOnDevice);
  const Layouts twice = AtLeaf({Mesh({2}, {1, 1}), {Shard{0}}});
  const Layouts outside = AtLeaf({Mesh({3}), {Shard{0}}});
  me.ExpectSharedError(Reshard(me.comm(), tree, twice, {}).status(), kBadInput,
                       {kLeaf, "twice"});
  me.ExpectSharedError(Reshard(me.comm(), tree, {}, outside).status(),
                       kBadInput, {kLeaf, "outside"});
}

CONFORMANCE_CASE(ReshardErrors, BadLayout, .min_ranks = 2, .max_ranks = 4) {
  struct Bad {
    Layout layout;
    std::string cause;
  };
  const int n = me.size();
  const Mesh line({n});
  const Mesh grid({n, 1});
  const std::vector<Bad> layouts = {
      {{Mesh({2}, {1, 1}), {Shard{0}}}, "rank 1 is in the mesh twice"},
      {{Mesh({2}, {0, n}), {Shard{0}}}, "outside the communicator"},
      {{Mesh({2}, {0, -1}), {Shard{0}}}, "negative"},
      {{line, {Shard{2}}}, "dim 2"},
      {{line, {Shard{-3}}}, "dim -3"},
      {{line, {Shard{0}, Shard{1}}}, "2 placements"},
      {{line, {Shard{.sizes = {1}}}}, "sizes"},
      {{line, {Partial{ReduceOp::kMean}}}, "Partial(mean) cannot hold i64"},
      {{line, {Partial{ReduceOp::kProd}}}, "prod"},
      {{grid, {Partial{}, Partial{ReduceOp::kMax}}}, "cannot mix"},
      {{grid, {Shard{0}, Shard{0}}, {{0, {1}}}}, "shard order"},
  };
  Communicator& comm = me.comm();
  const Tree tree = me.Input(Around(I64({4, 4})), kWritableOnDevice);
  const Layouts good = AtLeaf(Layout::Replicated(line));
  for (const auto& [layout, cause] : layouts) {
    me.Step(cause);
    const Layouts bad = AtLeaf(layout);
    // A tree that is known must not hide it.
    me.ExpectOk(Reshard(comm, tree, good, good).status());
    for (const absl::Status& status :
         {Reshard(comm, tree, bad, good).status(),
          Reshard(comm, tree, good, bad).status(),
          PrepareReshard(comm, tree, good, bad).status(),
          Distribute(comm, tree, bad).status(),
          Collect(comm, tree, bad).status()}) {
      me.ExpectSharedError(status, kBadInput, {kLeaf, cause});
    }
    // On one rank alone, also one that has no tree to try it on.
    const Mentions mentions = {kLeaf, cause, RankName(me.last())};
    const Layouts mine = me.is_last() ? bad : good;
    const Layouts first = AtLeaf(Layout::Replicated(Mesh({1}, {0})));
    me.ExpectSharedError(Reshard(comm, tree, good, mine).status(), kBadInput,
                         mentions);
    me.ExpectSharedError(
        Reshard(comm, me.is_last() ? Tree() : tree, first, mine).status(),
        kBadInput, mentions);
    me.ExpectSharedError(Distribute(comm, tree, mine).status(), kBadInput,
                         mentions);
  }
}

CONFORMANCE_CASE(ReshardErrors, SizesDoNotAddUp, .max_ranks = 4) {
  const Mesh line({me.size()});
  const Layouts copies = AtLeaf(Layout::Replicated(line));
  const Layouts threes = AtLeaf({line, {Shard{.sizes = Sizes(me.size(), 3)}}});
  for (const int64_t rows : {2, 13}) {
    const Value whole = Around(F32({rows}));
    const Tree tree = me.Input(whole);
    const Tree specs = SpecsOf(whole);
    for (const absl::Status& status :
         {Reshard(me.comm(), tree, copies, threes).status(),
          Reshard(me.comm(), tree, copies, threes, {.global = &specs}).status(),
          Distribute(me.comm(), tree, threes).status()}) {
      me.ExpectSharedError(status, kBadInput,
                           {kLeaf, "do not add up", absl::StrCat(rows)});
    }
  }
}

CONFORMANCE_CASE(ReshardErrors, LayoutsDiffer, .min_ranks = 2, .max_ranks = 4) {
  Communicator& comm = me.comm();
  const Mesh line({me.size()});
  const Value whole = Around(F32({4, 4}));
  const Tree tree = me.Input(whole);
  const Tree specs = SpecsOf(whole);
  const Layouts copies = AtLeaf(Layout::Replicated(line));
  const Layouts first = AtLeaf(Layout::Replicated(Mesh({1}, {0})));
  const Layouts rows = AtLeaf({line, {Shard{0}}});
  for (const Layouts& odd :
       {AtLeaf({line, {Shard{1}}}), AtLeaf({Mesh({2}, {1, 0}), {Shard{0}}}),
        AtLeaf({line, {Shard{0, ShardRule::kBalanced}}}), Layouts()}) {
    const Layouts mine = me.is_last() ? odd : rows;
    me.ExpectOk(Reshard(comm, tree, copies, rows).status());
    for (const absl::Status& status :
         {Reshard(comm, tree, copies, mine).status(),
          Reshard(comm, tree, copies, mine, {.global = &specs}).status(),
          Reshard(comm, me.is_last() ? Tree() : tree, first, mine).status(),
          Distribute(comm, tree, mine).status(),
          Collect(comm, tree, mine).status()}) {
      me.ExpectSharedError(status, kMismatch,
                           {kLeaf, "Shard(0)", RankName(me.last())});
    }
  }
}

CONFORMANCE_CASE(ReshardErrors, PartsFitNoTensor, .min_ranks = 2,
                 .max_ranks = 4) {
  struct Misfit {
    Placement placement;
    Value odd;
  };
  const Mesh line({me.size()});
  const Layouts copies = AtLeaf(Layout::Replicated(line));
  const Value usual = F32({2, 3});
  for (const auto& [placement, odd] :
       std::vector<Misfit>{{Shard{0}, F32({4, 3})},
                           {Shard{0}, F32({2, 4})},
                           {Shard{0}, F32({2, 3, 1})},
                           {Shard{0}, I64({2, 3})},
                           {Replicate{}, F32({0})},
                           {Shard{0}, Value()},
                           {Shard{0}, "text"},
                           {Shard{.sizes = Sizes(me.size(), 2)}, F32({1, 3})},
                           {Replicate{}, F32({1, 3})},
                           {Partial{}, F32({2, 4})}}) {
    const Layout layout(line, {placement});
    me.Step(absl::StrCat(layout.ToString(), " with ", SpecsOf(odd).ToString()));
    const Layouts src = AtLeaf(layout);
    const Tree fine = me.Input(Around(usual));
    const Tree whole = me.Must(Reshard(me.comm(), fine, src, copies));
    const Tree specs = SpecsOf(me.Must(Read(me.comm(), whole)));
    const Tree tree = me.is_last() ? me.Input(Around(odd)) : fine;
    me.ExpectSharedError(Reshard(me.comm(), tree, src, copies).status(),
                         kMismatch, {kLeaf, "rank"});
    // Told the global shape, a rank can tell by itself.
    me.ExpectSharedError(
        Reshard(me.comm(), tree, src, copies, {.global = &specs}).status(),
        kBadInput, {kLeaf, RankName(me.last())});
  }
}

CONFORMANCE_CASE(ReshardErrors, TreesDiffer, .min_ranks = 2, .max_ranks = 3) {
  Communicator& comm = me.comm();
  const Mesh line({me.size()});
  const Layout copies = Layout::Replicated(line);
  const Layout rows(line, {Shard{0}});
  const std::string last = RankName(me.last());
  const Value usual = Around(F32({4}));
  const Tree tree = me.Input(usual);
  const Value fewer = Dict({{"a", F32({2, 2})}, {"m", Dict()}});
  me.ExpectSharedError(
      Reshard(comm, me.is_last() ? me.Input(fewer) : tree, copies, rows)
          .status(),
      kMismatch, {kLeaf, last});
  const Value mine = me.is_last() ? Around(F32({5})) : usual;
  const Tree specs = SpecsOf(mine);
  me.ExpectSharedError(
      Reshard(comm, me.Input(mine), copies, rows, {.global = &specs}).status(),
      kMismatch, {kLeaf, "f32[4]", "f32[5]", last});
  const Tree* global = me.is_last() ? nullptr : &specs;
  me.ExpectSharedError(
      Reshard(comm, tree, copies, rows, {.global = global}).status(), kMismatch,
      {last});
}

CONFORMANCE_CASE(ReshardErrors, BadOptions, .max_ranks = 3) {
  Communicator& comm = me.comm();
  const int n = me.size();
  const Layout copies = Layout::Replicated(Mesh({n}));
  const Layout rows(copies.mesh(), {Shard{0}});
  const Tree tree = me.Input(Around(F32({6})));
  me.ExpectSharedError(
      Reshard(comm, tree, copies, Layouts::Dict({{"typo", rows}})).status(),
      kBadInput, {"[\"typo\"]"});
  me.ExpectSharedError(
      Reshard(comm, tree, Layouts::Dict({{"a", rows}, {"a", rows}}), rows)
          .status(),
      kBadInput, {"\"a\" twice"});
  me.ExpectSharedError(Distribute(comm, tree, rows, {.root = n}).status(),
                       kBadInput, {"root"});
  me.ExpectSharedError(Collect(comm, tree, copies, {.root = -1}).status(),
                       kBadInput, {"root"});
  const Tree specs = SpecsOf(Around(F32({6})));
  me.ExpectSharedError(Reshard(comm, specs, copies, rows).status(), kBadInput,
                       {"[\"a\"]"});
  if (n == 1) return;
  me.ExpectSharedError(
      Collect(comm, tree, copies, {.root = me.rank()}).status(), kMismatch,
      {"root"});
}

CONFORMANCE_CASE(ReshardErrors, SplitAlong, .min_ranks = 2, .max_ranks = 3) {
  const Mesh mesh({2, 1});
  const auto expect = [&](const Mesh& odd, int odd_dim, absl::StatusCode code,
                          const std::string& cause, CallSite site = {}) {
    const absl::Status status = SplitAlong(me.comm(), me.is_last() ? odd : mesh,
                                           me.is_last() ? odd_dim : 0)
                                    .status();
    me.ExpectSharedError(status, code, {cause, RankName(me.last())}, site);
  };
  expect(mesh, 1, kMismatch, "dim");
  expect(Mesh({2, 1}, {1, 0}), 0, kMismatch, "mesh");
  expect(mesh, 2, kBadInput, "dim 2");
  expect(Mesh({2, 1}, {0, 0}), 0, kBadInput, "twice");
  expect(Mesh({2, 2}), 0, kBadInput, "outside the communicator");
}

CONFORMANCE_CASE(ReshardErrors, OutMustMatchTheResult, .min_ranks = 2,
                 .max_ranks = 3) {
  const Mesh line({me.size()});
  for (int i = 0; i < kNumMoveOps; ++i) {
    Move move = {static_cast<MoveOp>(i), me.size(), Dict({{"w", F32({6, 6})}})};
    if (move.op == MoveOp::kCallSharded) continue;
    me.Step(OpName(move.op));
    if (HasLayouts(move.op) && move.op != MoveOp::kDistribute) {
      move.src.emplace(Path{"w"}, Layout(line, {Shard{0}}));
    }
    if (HasLayouts(move.op) && move.op != MoveOp::kCollect) {
      move.dst.emplace(Path{"w"}, Layout(line, {Shard{1}}));
    }
    const Tree tree = me.Input(Play(move).ranks[me.rank()].input);
    const Placed wrong = me.Must(Placed::Create(
        me.comm(), {Dict({{"w", F32({7, 7})}})}, me.random(), kPlainOnDevice));
    const absl::Status status =
        Invoke(me.comm(), move, tree, me.random(),
               {.out = me.is_last() ? &wrong.trees() : nullptr})
            .status();
    // The code says whether the rank could tell before the agreement.
    me.ExpectSharedError(status,
                         status.code() == kBadInput ? kBadInput : kMismatch,
                         {"[\"w\"]", "f32[7,7]", RankName(me.last())});
    me.ExpectOk(wrong.CheckUnwritten(me.comm()));
  }
}

CONFORMANCE_CASE(ReshardErrors, UncheckedNeedsGlobalShapes, .max_ranks = 1,
                 .closes = true) {
  const Layout rows(Mesh({1}), {Shard{0}});
  me.ExpectError(
      Reshard(me.comm(), me.Input(F32({2})), rows, rows, {.check = false})
          .status(),
      kBadInput, {"global"});
}

}  // namespace
}  // namespace treecomm::model
