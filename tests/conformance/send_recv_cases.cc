// Send, Recv and SendRecv, and the errors that reach a pair.

#include <string>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

void ExpectRingWorks(Rank& me, CallSite site = {}) {
  me.ExpectValue(SendRecv(me.comm(), me.rank(), me.right(), me.left()),
                 me.left(), site);
}

CONFORMANCE_CASE(SendRecv, PipelineKeepsOrder, .min_ranks = 2) {
  for (const uint64_t seed : me.seeds()) {
    me.Step(absl::StrCat("seed ", seed));
    Random shared(seed);
    const Value value =
        RandomTree(shared, {.large_bytes = seed % 4 == 3 ? 100'000 : 0});
    Tree tree = me.Input(value);
    if (me.rank() > 0) {
      const Tree out = me.Out(Shuffled(value, me.random()));
      tree = me.Must(Recv(me.comm(), me.left(),
                          {.out = me.random().OneIn(2) ? &out : nullptr}));
      me.ExpectValue(tree, value);
    }
    if (!me.is_last()) me.ExpectOk(Send(me.comm(), tree, me.right()));
  }
}

CONFORMANCE_CASE(SendRecv, LeavesCollectivesAlone, .min_ranks = 3) {
  const auto value = [](int step) {
    return Dict({{"only sent at first", Iota(DType::kF32, {5}, step)}});
  };
  for (int step = 0; step < 3; ++step) {
    // Rank 1 takes no part, and still has the structure to learn.
    if (me.rank() == 0) {
      me.ExpectOk(Send(me.comm(), me.Input(value(step)), me.last()));
    }
    if (me.is_last()) me.ExpectValue(Recv(me.comm(), 0), value(step));
    CheckCall(me, {.op = Op::kBroadcast}, [&](int) { return value(-step); });
  }
}

CONFORMANCE_CASE(SendRecv, MeetsSendAndRecv, .min_ranks = 3) {
  const auto value = [](int rank) { return Iota(DType::kI32, {20'000}, rank); };
  const Tree mine = me.Input(value(me.rank()));
  if (me.rank() == 0) {
    me.ExpectOk(Send(me.comm(), mine, 1));
  } else {
    me.ExpectValue(me.is_last()
                       ? Recv(me.comm(), me.left())
                       : SendRecv(me.comm(), mine, me.right(), me.left()),
                   value(me.left()));
  }
}

CONFORMANCE_CASE(SendRecv, RingsOfAnyStep) {
  for (int shift = 0; shift < me.size(); ++shift) {
    CheckCall(me, {.op = Op::kSendRecv, .shift = shift}, [](int rank) {
      return Tuple({Iota(DType::kI16, {rank % 2 * 40'000 + 1}, rank), rank});
    });
  }
}

// Rank 0 sends `tree` to the last rank, and both get the error.
void ExpectPairFails(Rank& me, const Tree& tree, const Tree* out,
                     absl::StatusCode code, const Mentions& mentions,
                     CallSite site = {}) {
  if (me.rank() == 0) {
    me.ExpectError(Send(me.comm(), tree, me.last()), code, mentions, site);
  } else if (me.is_last()) {
    me.ExpectError(Recv(me.comm(), 0, {.out = out}).status(), code, mentions,
                   site);
  }
  ExpectRingWorks(me, site);
}

CONFORMANCE_CASE(SendRecv, ErrorsReachThePair, .min_ranks = 2, .max_ranks = 3) {
  ExpectPairFails(me, Tree::Dict({{"f", Opaque{.type_name = "Socket"}}}),
                  nullptr, kBadInput, {"rank 0", "[\"f\"]", "Socket"});
  ExpectPairFails(me, Tree::Dict()["absent"], nullptr, kBadInput,
                  {"rank 0", "absent"});
  for (const int64_t count : {2, 40'000}) {
    const Tree sent = me.Input(Dict({{"x", F32({count})}}));
    const Tree longer = me.Out(Dict({{"x", F32({count + 1})}}));
    ExpectPairFails(me, sent, &longer, kMismatch,
                    {"[\"x\"]", absl::StrCat("f32[", count, "]"),
                     absl::StrCat("f32[", count + 1, "]")});
    const Tree nowhere =
        Tree::Dict({{"x", me.Must(Tensor::Spec(DType::kF32, {count}))}});
    ExpectPairFails(me, sent, &nowhere, kBadInput,
                    {"[\"x\"]", RankName(me.last())});
  }
}

CONFORMANCE_CASE(SendRecv, BothSendOrBothReceive, .min_ranks = 2,
                 .max_ranks = 2) {
  me.ExpectError(Send(me.comm(), 1, me.right()), kMismatch, {});
  ExpectRingWorks(me);
  me.ExpectError(Recv(me.comm(), me.right()).status(), kMismatch, {});
  ExpectRingWorks(me);
}

CONFORMANCE_CASE(SendRecv, BadInputFailsItsNeighboursAlone, .min_ranks = 3,
                 .max_ranks = 4) {
  const auto value = [](int rank) { return Iota(DType::kF32, {20'000}, rank); };
  const Tree mine = me.rank() == 0 ? Tree(Opaque{.type_name = "Socket"})
                                   : me.Input(value(me.rank()));
  const absl::StatusOr<Tree> got =
      SendRecv(me.comm(), mine, me.right(), me.left());
  if (me.rank() <= 1 || me.is_last()) {
    me.ExpectError(got.status(), kBadInput, {"rank 0", "Socket"});
  } else {
    me.ExpectValue(got, value(me.left()));
  }
  ExpectRingWorks(me);
}

CONFORMANCE_CASE(SendRecv, FailedHalfLeavesOutAlone, .min_ranks = 3,
                 .max_ranks = 3) {
  const Value value = Iota(DType::kF32, {2000}, me.rank());
  const Tree kv = me.OnDevice(value);
  const Tree mine = me.rank() == 0 ? Tree(Opaque{.type_name = "Socket"}) : kv;
  me.ExpectError(
      SendRecv(me.comm(), mine, me.right(), me.left(), {.out = &kv}).status(),
      kBadInput, {"Socket"});
  me.ExpectValue(kv, value);
}

CONFORMANCE_CASE(SendRecv, PeerMustBeAnotherRank, .max_ranks = 3) {
  for (const int peer : {-1, me.size(), me.rank()}) {
    me.ExpectError(Send(me.comm(), 1, peer), kBadInput, {});
    me.ExpectError(Recv(me.comm(), peer).status(), kBadInput, {});
  }
  me.ExpectError(SendRecv(me.comm(), 1, 99, 99).status(), kBadInput, {"99"});
  ExpectRingWorks(me);
}

}  // namespace
}  // namespace treecomm::model
