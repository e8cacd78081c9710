// Split, Barrier, and what a communicator remembers from call to call.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

// `child` has the ranks that `members` names, in that order, and works.
void CheckGroup(Rank& me, std::optional<Communicator>& child, int name,
                const std::vector<int>& members, CallSite site = {}) {
  if (!me.Expect(child.has_value(), "there is a communicator", site)) return;
  Rank inner = me.On(*child);
  me.ExpectEq("size", inner.size(), std::ssize(members), site);
  me.ExpectEq("rank", inner.rank(),
              std::find(members.begin(), members.end(), name) - members.begin(),
              site);
  inner.ExpectValue(Tree::List(me.Must(AllGather(*child, name), site)),
                    List({members.begin(), members.end()}), site);
  Random shared(members[0]);
  for (const Op op : kAllOps) {
    inner.Step(OpName(op) + " in a group");
    const int64_t bytes = op == Op::kAllReduce ? 70'000 : 0;
    CheckCall(inner, RandomCall(op, inner.size(), shared, {bytes}), {}, site);
  }
}

CONFORMANCE_CASE(Communicator, SplitOrdersByKeyAndThenRank) {
  // Even and odd ranks; those from 4 up have the lower key.
  const int64_t color =
      me.rank() % 2 == 0 ? std::numeric_limits<int64_t>::min() : 0;
  const int64_t key = me.rank() >= 4 ? -(int64_t{1} << 40) : 1;
  std::optional<Communicator> child =
      me.Must(Split(me.comm(), color, {.key = key}));
  std::vector<int> members;
  for (const int r : {4, 5, 6, 7, 0, 1, 2, 3}) {
    if (r < me.size() && r % 2 == me.rank() % 2) members.push_back(r);
  }
  if (child.has_value()) {
    me.Expect(child->stats() == Stats(), "its counters start at zero");
    me.Expect(child->backend() == me.comm().backend() &&
                  &child->device() == &me.comm().device() &&
                  child->options().timeout == me.comm().options().timeout,
              "it has its parent's backend, device and options");
  }
  const Stats before = me.comm().stats();
  CheckGroup(me, child, me.rank(), members);
  me.Expect(me.comm().stats() == before, "the parent's counters stand still");
}

CONFORMANCE_CASE(Communicator, NullColorGetsNone, .max_ranks = 4) {
  me.Expect(!me.Must(Split(me.comm(), std::nullopt)).has_value(),
            "nobody gets a communicator");
  std::optional<Communicator> child =
      me.Must(Split(me.comm(), me.rank() == 0 ? std::optional<int64_t>() : -1));
  std::vector<int> members;
  for (int r = 1; r < me.size(); ++r) members.push_back(r);
  if (me.rank() == 0) {
    me.Expect(!child.has_value(), "rank 0 gets none");
  } else {
    CheckGroup(me, child, me.rank(), members);
  }
  me.ExpectOk(Barrier(me.comm()));
}

CONFORMANCE_CASE(Communicator, SplitNestsAndOutlivesItsParent, .min_ranks = 2) {
  std::optional<Communicator> reversed =
      me.Must(Split(me.comm(), 0, {.key = -me.rank()}));
  if (!me.Expect(reversed.has_value(), "there is a communicator")) return;
  std::optional<Communicator> third = me.Must(Split(*reversed, me.rank() / 3));
  // An error in one leaves the others as they were.
  me.On(*reversed).ExpectSharedError(
      Broadcast(*reversed, 1, {.root = reversed->rank()}).status(), kMismatch,
      {"root"});
  const Tree kept = me.Must(AllReduce(*reversed, me.Input(I64({2}, {1}))));
  reversed.reset();
  std::vector<int> members;
  for (int r = me.last(); r >= 0; --r) {
    if (r / 3 == me.rank() / 3) members.push_back(r);
  }
  CheckGroup(me, third, me.rank(), members);
  me.ExpectValue(kept, I64({2}, {1.0 * me.size()}));
}

CONFORMANCE_CASE(Communicator, BarrierWaitsForTheLastRank, .min_ranks = 2) {
  // Clocks differ between machines, so each rank times itself: the last one
  // starts to sleep after all have started to wait.
  constexpr absl::Duration kNap = absl::Milliseconds(20);
  const absl::Time start = absl::Now();
  me.ExpectOk(AllReduce(me.comm(), 1).status());
  if (me.is_last()) absl::SleepFor(kNap);
  me.ExpectOk(Barrier(me.comm()));
  me.Expect(absl::Now() - start > kNap * 0.9, "the barrier waited");
}

// More structures than any cache holds, from changing ranks and operations.
CONFORMANCE_CASE(Communicator, StructuresComeAndGo, .min_ranks = 2,
                 .max_ranks = 3) {
  Communicator& comm = me.comm();
  const auto key = [](int id) { return absl::StrCat("key ", id); };
  const auto call = [&](int step, int id) {
    const int root = step % me.size();
    if (step % 3 == 0) {
      me.ExpectValue(
          Broadcast(comm, me.rank() == root ? Tree::Dict({{key(id), step}}) : 0,
                    {.root = root}),
          Dict({{key(id), step}}));
    } else if (step % 3 == 1) {
      me.ExpectValue(AllReduce(comm, Tree::Dict({{key(id), step}})),
                     Dict({{key(id), step * me.size()}}));
    } else {
      std::vector<Value> all;
      for (int r = 0; r < me.size(); ++r)
        all.push_back(Dict({{key(id + r), r}}));
      const Tree mine = Tree::Dict({{key(id + me.rank()), me.rank()}});
      me.ExpectValue(Tree::List(me.Must(AllGather(comm, mine))), List(all));
    }
  };
  constexpr int kStructures = 2500;
  Random shared(1);
  for (int step = 0; step < kStructures; ++step) {
    call(step, step);
    if (step % 5 == 0) call(step, shared.Below(step + 1));
    if (step % 100 != 0) continue;
    // Only some ranks learn of the next structure here, and must forget it.
    const Tree next = Tree::Dict({{key(step + 1), 1}});
    me.ExpectError(me.is_last() ? AllReduce(comm, next).status()
                                : AllGather(comm, next).status(),
                   kMismatch, {});
    me.ExpectOk(Gather(comm, Tree::Dict({{key(step + 2), 1}})).status());
  }
  for (int step = 0; step < 100; ++step) call(step, step);
}

// Plans and shapes are remembered too, and must not outlive what they are for.
CONFORMANCE_CASE(Communicator, OneStructureWithOtherShapesAndOptions,
                 .min_ranks = 2, .max_ranks = 3) {
  Random shared(me.seeds()[0]);
  for (int step = 0; step < 150; ++step) {
    me.Step(absl::StrCat("step ", step));
    const Op op = kAllOps[shared.Below(std::size(kAllOps))];
    Call call = Rooted(op, shared.Below(me.size()));
    call.dim = shared.Below(2);
    call.shift = shared.Below(me.size());
    call.reduce_op = shared.Pick({ReduceOp::kMean, ReduceOp::kMax});
    for (int r = 0; call.reduce_op == ReduceOp::kMean && r < me.size(); ++r) {
      call.weights.emplace_back(shared.Below(3));
    }
    const auto shape = shared.Pick<Sizes>({{2, 3}, {3, 2}, {3, 3000}});
    const bool swapped = shared.OneIn(3);
    CheckCall(
        me, call,
        [&](int rank) {
          const Value a = RandomArray(DType::kF32, shape, shared);
          const Value b = RandomArray(DType::kF32, shape, shared);
          return swapped && rank == 1 ? Dict({{"b", b}, {"a", a}})
                                      : Dict({{"a", a}, {"b", b}});
        },
        {.out = me.random().Pick({Out::kNone, Out::kSeparate, Out::kInPlace}),
         .copy = me.random().OneIn(2)});
  }
}

}  // namespace
}  // namespace treecomm::model
