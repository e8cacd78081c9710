// Submit and Duplicate. The random cases submit every operation too.

#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/tests/conformance/harness.h"

namespace treecomm::model {
namespace {

constexpr auto kAborted = absl::StatusCode::kAborted;

// Too large for a slot.
Value Filled(double number) { return F32({20'000}, {number}); }

Pending<absl::StatusOr<Tree>> SubmitSum(Communicator& comm, const Tree& tree) {
  return Submit(comm,
                [tree](Communicator& own) { return AllReduce(own, tree); });
}

// Whether submitted functions run on another thread, on every rank.
bool HasThreads(Rank& me) {
  const auto elsewhere = [caller =
                              std::this_thread::get_id()](Communicator& own) {
    return AllReduce(own, std::this_thread::get_id() != caller,
                     {.op = ReduceOp::kMin});
  };
  return me.Must(me.Must(Submit(me.comm(), elsewhere).Wait()).as<bool>());
}

CONFORMANCE_CASE(Async, CallsKeepTheirOrder, .max_ranks = 4) {
  std::vector<Tree> inputs;
  for (int i = 0; i < 4; ++i) inputs.push_back(me.Input(Filled(i)));
  std::vector<Pending<absl::StatusOr<Tree>>> sums;
  for (int i = 0; i < 4; ++i) {
    // Each rank makes another of the calls a blocking one.
    if (i != me.rank()) {
      sums.push_back(SubmitSum(me.comm(), inputs[i]));
    } else {
      sums.push_back({{},
                      std::make_shared<absl::StatusOr<Tree>>(
                          AllReduce(me.comm(), inputs[i]))});
    }
  }
  for (const int i : {3, 0, 2, 1, 3}) {
    me.ExpectValue(sums[i].Wait(), Filled(i * me.size()));
  }
}

CONFORMANCE_CASE(Async, TreeIsReadAtTheCall, .max_ranks = 2) {
  Tree tree = me.Input(Dict({{"step", 1}, {"x", Filled(1)}}));
  const Pending sum = SubmitSum(me.comm(), tree);
  me.ExpectOk(tree.Set({"step"}, 5));
  me.ExpectOk(tree.Erase({"x"}));
  me.ExpectValue(sum.Wait(),
                 Dict({{"step", me.size()}, {"x", Filled(me.size())}}));
}

CONFORMANCE_CASE(Async, DroppedWorkFinishes, .max_ranks = 3) {
  const Tree out = me.Out(Filled(0));
  Submit(me.comm(), [input = me.Input(Filled(2)), out](Communicator& own) {
    return AllReduce(own, input, {.out = &out});
  });
  me.ExpectOk(me.comm().Synchronize());
  me.ExpectValue(out, Filled(2 * me.size()));
}

CONFORMANCE_CASE(Async, PollingEnds, .max_ranks = 3) {
  const Pending sum = SubmitSum(me.comm(), me.Input(Filled(1)));
  while (!sum.IsDone()) std::this_thread::yield();
  me.ExpectValue(sum.Wait(), Filled(me.size()));
}

CONFORMANCE_CASE(Async, WaitGivesTheError, .min_ranks = 2, .max_ranks = 3) {
  const Pending bad =
      SubmitSum(me.comm(), Tree::Dict({{me.is_last() ? "b" : "a", 1}}));
  const Pending good = SubmitSum(me.comm(), 1);
  me.ExpectValue(good.Wait(), me.size());
  me.ExpectSharedError(bad.Wait().status(), kMismatch, {"[\"a\"]"});
}

CONFORMANCE_CASE(Async, RunOutlivesItsPrepared, .max_ranks = 3) {
  absl::StatusOr<Prepared> sum =
      PrepareAllReduce(me.comm(), me.OnDevice(Filled(3)));
  if (!me.ExpectOk(sum.status())) return;
  const Tree result = sum->result();
  const Pending run = Submit(*sum);
  sum = absl::UnknownError("destroyed");
  me.ExpectOk(run.Wait());
  me.ExpectValue(result, Filled(3 * me.size()));
}

CONFORMANCE_CASE(Async, DestructorWaits, .max_ranks = 3) {
  std::optional<Pending<absl::StatusOr<Tree>>> sum;
  if (absl::StatusOr<Communicator> second = Duplicate(me.comm());
      me.ExpectOk(second.status())) {
    sum = SubmitSum(*second, me.Input(Filled(1)));
  }
  if (!sum) return;
  me.Expect(sum->IsDone(), "the call has ended");
  me.ExpectValue(sum->Wait(), Filled(me.size()));
}

// Blocking calls in these orders would deadlock.
CONFORMANCE_CASE(Async, SubmitWaitsForNoRank, .min_ranks = 2, .max_ranks = 3) {
  absl::StatusOr<Communicator> second = Duplicate(me.comm());
  if (!me.ExpectOk(second.status()) || !HasThreads(me)) return;
  if (me.is_last()) {
    me.ExpectOk(Barrier(me.comm()));
    me.ExpectOk(Barrier(me.comm()));
  }
  const Pending sum = SubmitSum(*second, me.Input(Filled(1)));
  if (!me.is_last()) {
    me.ExpectOk(Barrier(me.comm()));
    me.Expect(!sum.IsDone(), "the sum waits for the last rank");
    me.ExpectOk(Barrier(me.comm()));
  }
  me.ExpectValue(sum.Wait(), Filled(me.size()));
}

CONFORMANCE_CASE(Async, AbortReleasesSubmittedCalls, .min_ranks = 2,
                 .max_ranks = 2) {
  absl::StatusOr<Communicator> second = Duplicate(me.comm());
  if (!me.ExpectOk(second.status()) || !HasThreads(me)) return;
  if (me.rank() == 0) {
    const Pending first = SubmitSum(*second, 1);
    const Pending next = SubmitSum(*second, 2);
    second->Abort("enough");
    me.ExpectError(next.Wait().status(), kAborted, {"enough"});
    me.ExpectError(first.Wait().status(), kAborted, {"enough"});
  }
  me.ExpectOk(Barrier(me.comm()));
}

CONFORMANCE_CASE(Async, ADuplicateFailsAlone, .max_ranks = 3) {
  absl::StatusOr<Communicator> second = Duplicate(me.comm());
  if (!me.ExpectOk(second.status())) return;
  me.ExpectEq("the duplicate's rank", second->rank(), me.rank());
  me.ExpectValue(AllReduce(*second, 1), me.size());
  me.ExpectOk(Barrier(me.comm()));
  second->Abort("only this one");
  me.ExpectError(SubmitSum(*second, 1).Wait().status(), kAborted, {});
  me.ExpectValue(AllReduce(me.comm(), me.Input(Filled(1))), Filled(me.size()));
}

CONFORMANCE_CASE(Async, DuplicateIsNoSplit, .min_ranks = 2, .max_ranks = 2) {
  me.ExpectSharedError(me.is_last() ? Duplicate(me.comm()).status()
                                    : Split(me.comm(), 0).status(),
                       kMismatch, {"Duplicate", "Split"});
}

}  // namespace
}  // namespace treecomm::model
