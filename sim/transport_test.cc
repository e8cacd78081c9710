// The simulator below Communicator: flat transfers, and how waits end.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/launch.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

using Code = absl::StatusCode;
using Kind = Transfer::Kind;
using Ints = std::vector<int32_t>;

const CallInfo kCall = {"Step", 7, {"train.cc", 41}};

CallInfo Within(absl::Duration timeout) {
  CallInfo call = kCall;
  call.deadline = Deadline::After(timeout);
  return call;
}

Transfer Make(Kind kind, int peer, const Ints* src, Ints* dst) {
  const size_t count = src != nullptr ? src->size() : dst->size();
  return {kind,
          DType::kI32,
          peer,
          static_cast<int64_t>(4 * count),
          src ? reinterpret_cast<const std::byte*>(src->data()) : nullptr,
          dst ? reinterpret_cast<std::byte*>(dst->data()) : nullptr};
}
Transfer To(int peer, const Ints& src) {
  return Make(Kind::kSend, peer, &src, nullptr);
}
Transfer From(int peer, Ints& dst) {
  return Make(Kind::kRecv, peer, nullptr, &dst);
}

absl::Status Meet(Transport& transport, const CallInfo& call = kCall) {
  std::vector<Transport::Bytes> all(transport.size());
  return transport.ExchangeSlots(call, {std::byte{1}}, 16, absl::MakeSpan(all));
}

absl::Status Await(Transport& transport, int peer,
                   const CallInfo& call = kCall) {
  Ints data(1);
  return transport.Enqueue(call, {From(peer, data)});
}

// Runs with no seed, and with one.
class TransportTest : public testing::TestWithParam<std::optional<uint64_t>> {
 protected:
  // Each rank's result is kept in `results_`.
  absl::Status Run(int ranks, absl::FunctionRef<absl::Status(Transport&)> fn) {
    results_.assign(ranks, {});
    return Launch(ranks,
                  [&](BareRank& rank) {
                    return results_[rank.transport->rank()] =
                               fn(*rank.transport);
                  },
                  {.traits = {.has_all_gather = true}, .seed = GetParam()});
  }

  std::vector<absl::Status> results_;
};

INSTANTIATE_TEST_SUITE_P(, TransportTest, testing::Values(std::nullopt, 3),
                         [](const auto& info) {
                           return info.param ? "Seeded" : "Free";
                         });

TEST_P(TransportTest, SlotsReachEveryRankAndLastUntilTheNextRound) {
  for (int ranks : {1, 2, 5}) {
    EXPECT_TRUE(IsOk(Run(ranks, [](Transport& t) {
      const auto slot = [](int rank, int round) {
        return std::vector(1 + (rank + round) % 160,
                           static_cast<std::byte>(rank * 50 + round));
      };
      std::vector<Transport::Bytes> all(t.size());
      for (int round = 0; round < 300; ++round) {
        TC_RETURN_IF_ERROR(t.ExchangeSlots(kCall, slot(t.rank(), round), 160,
                                           absl::MakeSpan(all)));
        if (round % 50 == t.rank()) absl::SleepFor(absl::Milliseconds(1));
        for (int rank = 0; rank < t.size(); ++rank) {
          EXPECT_TRUE(all[rank] == slot(rank, round));
          EXPECT_EQ(reinterpret_cast<uintptr_t>(all[rank].data()) % 16, 0u);
        }
      }
      return absl::OkStatus();
    })));
  }
}

TEST_P(TransportTest, MessagesMeetInOrder) {
  EXPECT_TRUE(IsOk(Run(4, [](Transport& t) {
    for (int round = 0; round < 50; ++round) {
      const Ints first = {t.rank(), round}, second(3, -t.rank());
      std::vector<Ints> firsts(4, Ints(2)), seconds(4, Ints(3));
      std::vector<Transfer> batch;
      for (int peer = 0; peer < 4; ++peer) {
        if (peer == t.rank()) continue;
        batch.insert(batch.end(),
                     {To(peer, first), From(peer, firsts[peer]),
                      From(peer, seconds[peer]), To(peer, second)});
      }
      TC_RETURN_IF_ERROR(round % 2 ? t.Enqueue(kCall, batch)
                                   : t.ExchangeOnHost(kCall, batch));
      for (int peer = 0; peer < 4; ++peer) {
        if (peer == t.rank()) continue;
        EXPECT_EQ(firsts[peer], (Ints{peer, round}));
        EXPECT_EQ(seconds[peer], Ints(3, -peer));
      }
    }
    return absl::OkStatus();
  })));
}

TEST_P(TransportTest, TransfersOfABatchProgressTogether) {
  // Rank 1 sends only after rank 2's send to rank 0 is done.
  EXPECT_TRUE(IsOk(Run(3, [](Transport& t) {
    Ints a = {t.rank()}, b = {-1};
    if (t.rank() == 0) return t.Enqueue(kCall, {From(1, a), From(2, b)});
    if (t.rank() == 1) TC_RETURN_IF_ERROR(Await(t, 2));
    TC_RETURN_IF_ERROR(t.Enqueue(kCall, {To(0, a)}));
    return t.rank() == 2 ? t.Enqueue(kCall, {To(1, a)}) : absl::OkStatus();
  })));
}

TEST_P(TransportTest, CollectivesShareABatch) {
  for (int ranks : {1, 2, 3}) {
    EXPECT_TRUE(IsOk(Run(ranks, [](Transport& t) {
      const int n = t.size(), me = t.rank(), root = n - 1;
      Ints news(5, me), gathered(n), total(30'001), own = {me + 1}, at_root(1);
      std::iota(total.begin(), total.end(), me);
      TC_RETURN_IF_ERROR(t.Enqueue(
          kCall,
          {Make(Kind::kBroadcast, root, me == root ? &news : nullptr,
                me == root ? nullptr : &news),
           Make(Kind::kAllGather, 0, &own, &gathered),
           Make(Kind::kAllReduce, 0, &total, &total),
           Make(Kind::kReduce, root, &own, me == root ? &at_root : nullptr)}));
      EXPECT_EQ(news, Ints(5, root));
      for (int rank = 0; rank < n; ++rank) EXPECT_EQ(gathered[rank], rank + 1);
      Ints expected(total.size());
      for (int i = 0; i < 30'001; ++i) expected[i] = n * i + n * (n - 1) / 2;
      EXPECT_TRUE(total == expected);
      EXPECT_EQ(at_root[0], me == root ? n * (n + 1) / 2 : 0);
      return absl::OkStatus();
    })));
  }
}

TEST_P(TransportTest, SplitRenumbersAndOutlivesItsParent) {
  const auto fn = [](BareRank& rank) -> absl::Status {
    const int me = rank.transport->rank();
    std::vector<int> members = {2 + me % 2, me % 2};
    if (me == 4) members.clear();
    TC_ASSIGN_OR_RETURN(auto pair, rank.transport->Split(kCall, members));
    rank.transport.reset();
    EXPECT_EQ(pair == nullptr, me == 4);
    if (pair == nullptr) return absl::OkStatus();
    EXPECT_EQ(pair->rank(), me < 2 ? 1 : 0);
    EXPECT_EQ(pair->world_rank(), me);
    Ints mine = {me}, theirs(1);
    const int peer = 1 - pair->rank();
    TC_RETURN_IF_ERROR(
        pair->Enqueue(kCall, {To(peer, mine), From(peer, theirs)}));
    EXPECT_EQ(theirs[0], me ^ 2);
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(Launch(5, fn, {.seed = GetParam()})));
}

TEST_P(TransportTest, BreachesFailBothRanks) {
  Ints one(1), two(2), sink(2);
  const Transfer root_zero = Make(Kind::kBroadcast, 0, &one, nullptr);
  Transfer floats = Make(Kind::kAllReduce, 0, &two, &two), halves = floats;
  floats.dtype = DType::kF32;
  halves.dtype = DType::kF16;
  const struct {
    std::vector<Transfer> batches[2];
    std::string_view words;
  } cases[] = {
      {{{To(1, one)}, {From(0, two)}},
       "rank 0 has a send of 4 bytes to rank 1 where rank 1 has a receive of "
       "8"},
      {{{To(1, two), To(1, two)}, {From(0, sink)}}, "no more in its batch"},
      {{{root_zero}, {Make(Kind::kBroadcast, 1, &one, nullptr)}},
       "from rank 0 where rank 1 has a broadcast of 4 bytes from rank 1"},
      {{{root_zero}, {floats}}, "where rank 1 has an all-reduce"},
      {{{root_zero, root_zero}, {floats}}, "2 collectives where rank 1 has 1"},
      {{{floats}, {Make(Kind::kAllReduce, 0, &sink, &sink)}}, "of f32 where"},
      {{{halves}, {halves}}, "is not in the transport's traits"},
      {{{root_zero}, {root_zero}}, "lacks a buffer"},
      {{{To(0, one)}, {From(0, sink)}}, "names its own rank"},
      {{{To(2, one)}, {From(0, sink)}}, "does not exist"},
      {{{}, {From(0, sink)}}, "a batch is empty"},
  };
  for (const auto& test : cases) {
    Run(2, [&](Transport& t) {
      return t.Enqueue(kCall, test.batches[t.rank()]);
    }).IgnoreError();
    for (const absl::Status& result : results_) {
      EXPECT_TRUE(Reports(result, Code::kAborted, {"contract", test.words}));
    }
  }
  EXPECT_TRUE(Reports(Run(2,
                          [&](Transport& t) {
                            if (t.rank() == 1) return Await(t, 0);
                            return t.ExchangeOnHost(kCall, {To(1, one)});
                          }),
                      Code::kAborted, {"ExchangeOnHost where rank 1 has Enq"}));
  EXPECT_TRUE(
      Reports(Run(2,
                  [](Transport& t) {
                    return t.Split(kCall, {t.rank(), 1 - t.rank()}).status();
                  }),
              Code::kAborted, {"list different ranks"}));
}

TEST_P(TransportTest, ARankThatReturnsIsMissedAtOnce) {
  const absl::Status status = Run(4, [](Transport& t) {
    return t.rank() == 2 ? absl::OkStatus() : Meet(t);
  });
  EXPECT_EQ(status.code(), Code::kDeadlineExceeded);
  for (int rank : {0, 1, 3}) {
    EXPECT_TRUE(
        Reports(results_[rank], Code::kDeadlineExceeded,
                {"in Step #7 at train.cc:41, but rank 2 has returned"}));
  }
}

TEST_P(TransportTest, TheRootCauseIsReturned) {
  const absl::Status status = Run(4, [](Transport& t) {
    if (t.rank() < 3) return Await(t, t.rank() + 1);
    t.Abort(absl::NotFoundError("no data"));
    absl::SleepFor(absl::Milliseconds(5));  // The others return first.
    return absl::NotFoundError("no data");
  });
  EXPECT_TRUE(Reports(status, Code::kNotFound, {"rank 3: no data"}));
  EXPECT_TRUE(Reports(results_[0], Code::kAborted,
                      {"rank 1 gave up because rank 3 aborted: no data"}));
}

TEST_P(TransportTest, AnExceptionReleasesTheOthers) {
  EXPECT_TRUE(Reports(Run(3,
                          [](Transport& t) {
                            if (t.rank() == 1) throw std::out_of_range("oops");
                            return Meet(t);
                          }),
                      Code::kInternal, {"rank 1: an exception", "oops"}));
}

TEST_P(TransportTest, ADeadlockNamesItsCycle) {
  const absl::Status status = Run(5, [](Transport& t) -> absl::Status {
    const std::vector<int> members =
        t.rank() < 2 ? std::vector{0, 1} : std::vector<int>();
    TC_ASSIGN_OR_RETURN(auto pair, t.Split(kCall, members));
    if (t.rank() == 0) return Meet(*pair, {"Barrier", 1, {"a.cc", 10}});
    if (t.rank() == 1) return Await(t, 2, {"Recv", 2, {"b.cc", 20}});
    return Meet(t);
  });
  EXPECT_TRUE(
      Reports(status, Code::kDeadlineExceeded,
              {"deadlock", "rank 1 waits for rank 2 in Recv #2 at b.cc:20",
               "in Barrier #1 at a.cc:10 (communicator of ranks 0-1)",
               "ranks 3-4 wait in Step #7 at train.cc:41"}));
  for (const absl::Status& result : results_) {
    EXPECT_EQ(result.code(), Code::kDeadlineExceeded);
  }
}

TEST_P(TransportTest, ADeadlockIsFoundWhileOtherRanksRun) {
  std::atomic<bool> found = false;
  const absl::Status status = Run(3, [&](Transport& t) {
    if (t.rank() == 2) {
      while (!found) TC_RETURN_IF_ERROR(t.Synchronize(kCall));
      return absl::OkStatus();
    }
    const absl::Status result = Await(t, 1 - t.rank());
    found = true;
    return result;
  });
  EXPECT_TRUE(Reports(status, Code::kDeadlineExceeded, {"cycle of 2"}));
}

TEST(FreeRunningTest, ARankThatSleepsIsNotBlocked) {
  EXPECT_TRUE(IsOk(Launch(3, [](BareRank& rank) {
    if (rank.transport->rank() == 1) absl::SleepFor(absl::Milliseconds(200));
    return Meet(*rank.transport);
  })));
}

// Without its second thread, rank 0 would be in a deadlock with rank 1.
absl::Status CrossOver(BareRank& rank, bool second_thread_calls) {
  Transport& world = *rank.transport;
  TC_ASSIGN_OR_RETURN(auto other, world.Split(kCall, {0, 1}));
  if (world.rank() == 1) {
    TC_RETURN_IF_ERROR(Meet(*other));
    return Meet(world);
  }
  absl::Notification done;
  std::thread second([&] {
    if (!second_thread_calls) return done.WaitForNotification();
    absl::SleepFor(absl::Milliseconds(200));
    EXPECT_TRUE(IsOk(Meet(*other)));
  });
  absl::Status status = Meet(world);
  done.Notify();
  second.join();
  return status;
}

TEST(FreeRunningTest, ARanksOtherThreadMayMakeTheMissingCall) {
  EXPECT_TRUE(IsOk(Launch(2, [](BareRank& r) { return CrossOver(r, true); })));
  EXPECT_TRUE(Reports(Launch(2, [](BareRank& r) { return CrossOver(r, false); },
                             {.thread_grace = absl::Milliseconds(20)}),
                      Code::kDeadlineExceeded, {"deadlock"}));
}

TEST(FreeRunningTest, ALateRankLearnsOfATimeout) {
  absl::Notification gave_up;
  absl::Status late;
  const absl::Status status = Launch(2, [&](BareRank& rank) {
    if (rank.transport->rank() == 1) {
      gave_up.WaitForNotification();
      return late = Meet(*rank.transport);
    }
    absl::Status result = Meet(*rank.transport, Within(absl::Milliseconds(5)));
    gave_up.Notify();
    return result;
  });
  EXPECT_TRUE(Reports(status, Code::kDeadlineExceeded,
                      {"rank 0: time ran out after 5ms", "rank 1 is busy"}));
  EXPECT_TRUE(Reports(late, Code::kDeadlineExceeded, {"time ran out"}));
}

TEST(FreeRunningTest, AbortFromAnotherThreadReleasesACall) {
  absl::Notification released;
  const absl::Status status = Launch(2, [&](BareRank& rank) {
    Transport& t = *rank.transport;
    if (t.rank() == 1) {
      released.WaitForNotification();
      return absl::OkStatus();
    }
    std::thread watchdog([&] {
      absl::SleepFor(absl::Milliseconds(5));
      t.Abort(absl::CancelledError("enough"));
    });
    const absl::Status result = Await(t, 1);
    watchdog.join();
    released.Notify();
    EXPECT_EQ(Meet(t), result);
    return result;
  });
  EXPECT_TRUE(Reports(status, Code::kAborted, {"rank 0: enough"}));
}

// Deadlines strike at every stage. Buffers are scribbled on and freed as soon
// as a call returns, which the sanitizers would see too.
TEST(FreeRunningTest, NoPeerTouchesABufferAfterItsCallReturns) {
  for (int microseconds = 0; microseconds < 600; microseconds += 6) {
    const absl::Status status = Launch(3, [&](BareRank& rank) -> absl::Status {
      Transport& t = *rank.transport;
      const CallInfo call = Within(absl::Microseconds(microseconds));
      for (int round = 0; round < 4; ++round) {
        Ints mine(10'000, 1), left(10'000), sum(10'000, 1);
        const absl::Status moved = t.Enqueue(
            call, {To((t.rank() + 1) % 3, mine), From((t.rank() + 2) % 3, left),
                   Make(Kind::kAllReduce, 0, &sum, &sum)});
        if (moved.ok()) {
          EXPECT_TRUE(left == mine && sum == Ints(10'000, 3));
        }
        for (Ints* data : {&mine, &sum}) {
          std::fill(data->begin(), data->end(), -1);
        }
        TC_RETURN_IF_ERROR(moved);
        TC_RETURN_IF_ERROR(Meet(t, call));
      }
      return absl::OkStatus();
    });
    EXPECT_TRUE(status.ok() || absl::IsDeadlineExceeded(status)) << status;
  }
}

}  // namespace
}  // namespace treecomm::internal
