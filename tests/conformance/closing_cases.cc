// Deadlines and aborts, which close the communicator.
//
// No outcome depends on how fast a rank is: where a case sleeps, a slow machine
// only makes it take another path to the same result.

#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "treecomm/tests/conformance/check_call.h"

namespace treecomm::model {
namespace {

constexpr absl::Duration kShort = absl::Milliseconds(30);
constexpr absl::Duration kLong = absl::Milliseconds(200);
constexpr auto kAborted = absl::StatusCode::kAborted;
constexpr auto kTooLate = absl::StatusCode::kDeadlineExceeded;

void ExpectClosing(Rank& me, const absl::Status& status, CallSite site = {}) {
  if (status.code() != kTooLate) me.ExpectError(status, kAborted, {}, site);
}

// Every call fails without touching the transport.
void ExpectClosed(Rank& me, const Mentions& mentions = {}, CallSite site = {}) {
  Communicator& comm = me.comm();
  const Stats before = comm.stats();
  const Tree tree = Tensor::Scalar(1.0F);
  std::vector<absl::Status> statuses = {
      comm.status(),
      comm.Synchronize(),
      Barrier(comm),
      Split(comm, 0).status(),
      Send(comm, tree, me.right()),
      Recv(comm, me.left()).status(),
      AllReduce(comm, tree, {.check = false}).status()};
  const Layout everywhere = Layout::Replicated(Mesh({me.size()}));
  statuses.push_back(Reshard(comm, tree, everywhere, everywhere).status());
  statuses.push_back(Dispatch(comm, tree).status());
  for (const Op op : kAllOps) {
    statuses.push_back(Try(me, {.op = op}, tree));
    statuses.push_back(TryPrepare(me, {.op = op}, tree));
  }
  for (const absl::Status& status : statuses) {
    ExpectClosing(me, status, site);
    me.ExpectError(status, status.code(), mentions, site);
  }
  me.ExpectEq("rounds once closed", (comm.stats() - before).rounds, 0, site);
}

CONFORMANCE_CASE(Closing, EveryCallAfterAnAbort, .max_ranks = 2,
                 .closes = true) {
  absl::StatusOr<Prepared> prepared =
      PrepareAllReduce(me.comm(), me.OnDevice(F32({2})));
  // Rank 0 has finished preparing before the last rank can abort, and the other
  // way round. Its abort may cut this call short on the other, though.
  Barrier(me.comm()).IgnoreError();
  const bool first = me.comm().status().ok();
  me.comm().Abort("the loss is NaN");
  me.comm().Abort("a later reason");
  me.Expect(me.comm().status().code() == kAborted, "the status is Aborted");
  ExpectClosed(me, first ? Mentions{"the loss is NaN"} : Mentions{});
  if (me.ExpectOk(prepared.status())) {
    me.ExpectError(prepared->Run(), kAborted, {});
  }
}

CONFORMANCE_CASE(Closing, CallPassesItsDeadline, .min_ranks = 2, .max_ranks = 2,
                 .closes = true) {
  if (me.is_last()) return absl::SleepFor(kLong);
  me.ExpectError(AllReduce(me.comm(), 1, {.timeout = kShort}).status(),
                 kTooLate, {"AllReduce #1"});
  ExpectClosed(me);
}

CONFORMANCE_CASE(Closing, RecvPassesTheCommunicatorsDeadline, .min_ranks = 2,
                 .max_ranks = 2, .closes = true) {
  if (me.rank() == 0) return absl::SleepFor(kLong);
  me.comm().set_timeout(kShort);
  me.ExpectError(Recv(me.comm(), 0).status(), kTooLate, {"Recv"});
  ExpectClosed(me);
}

// The first to give up may release the others.
CONFORMANCE_CASE(Closing, OneOfManyNeverArrives, .min_ranks = 3, .max_ranks = 4,
                 .closes = true) {
  if (me.is_last()) return;
  ExpectClosing(me, Barrier(me.comm(), {.timeout = kShort}));
  ExpectClosed(me);
}

CONFORMANCE_CASE(Closing, OneRankDies, .min_ranks = 2, .max_ranks = 3,
                 .closes = true) {
  if (me.is_last()) me.comm().Abort();
  ExpectClosing(me, Try(me, {.op = Op::kAllGather},
                        me.Must(Tensor::Zeros(DType::kF32, {20'000})),
                        {.timeout = kLong}));
  ExpectClosed(me);
}

CONFORMANCE_CASE(Closing, AbortReleasesABlockedCall, .min_ranks = 2,
                 .max_ranks = 2, .closes = true) {
  // The other rank leaves the barrier after this, and stays for kLong.
  const absl::Time start = absl::Now();
  const absl::Status met = Barrier(me.comm());
  if (me.is_last()) return absl::SleepFor(kLong);
  me.ExpectOk(met);
  absl::Time aborted;
  std::thread watchdog([&] {
    absl::SleepFor(kShort);
    me.comm().stats();
    me.comm().Abort("the watchdog barked");
    aborted = absl::Now();
  });
  const absl::Status status = Broadcast(me.comm(), {}, {.root = 1}).status();
  watchdog.join();
  // A backend may notice that the other rank has left, if that came first.
  if (aborted < start + kLong) {
    me.ExpectError(status, kAborted, {"the watchdog barked"});
  }
  ExpectClosing(me, status);
  ExpectClosed(me);
}

CONFORMANCE_CASE(Closing, CallMayWaitLongerThanItsCommunicator, .min_ranks = 2,
                 .max_ranks = 2) {
  const absl::Duration usual = me.comm().options().timeout;
  me.comm().set_timeout(absl::Milliseconds(1));
  me.Expect(me.comm().options().timeout == absl::Milliseconds(1),
            "the options have the new timeout");
  for (const absl::Duration timeout : {usual, absl::InfiniteDuration()}) {
    if (me.is_last()) absl::SleepFor(kShort);
    me.ExpectOk(Barrier(me.comm(), {.timeout = timeout}));
  }
  for (const Op op : kAllOps) {
    if (me.is_last()) absl::SleepFor(absl::Milliseconds(5));
    me.ExpectOk(Try(me, Rooted(op, 1), 1, {.timeout = usual}));
  }
  me.comm().set_timeout(usual);
}

// Outside the promise of a usable communicator, but never garbage.
CONFORMANCE_CASE(Closing, UncheckedCallRefusesPlainValues, .max_ranks = 2,
                 .closes = true) {
  const absl::Status status =
      AllReduce(me.comm(), Tree::Dict({{"step", 1}}), {.check = false})
          .status();
  // Another rank may have closed the communicator already.
  if (me.size() == 1 || status.code() != kAborted) {
    me.ExpectError(status, kBadInput, {"[\"step\"]"});
  }
}

}  // namespace
}  // namespace treecomm::model
