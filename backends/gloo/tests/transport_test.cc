// What the conformance suite leaves out: failures, and who they reach.

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <numeric>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/backends/gloo/exit_guard.h"
#include "treecomm/backends/gloo/gloo_backend.h"
#include "treecomm/backends/gloo/tests/stand_in.h"

namespace treecomm::internal::gloo {
namespace {

constexpr absl::Duration kLong = absl::Seconds(30);
constexpr absl::Duration kShort = absl::Milliseconds(20);
constexpr auto kAborted = absl::StatusCode::kAborted;
constexpr auto kTooLate = absl::StatusCode::kDeadlineExceeded;

CallInfo Within(absl::Duration timeout) {
  return {.deadline = Deadline::After(timeout)};
}

void OnThreads(int count, absl::FunctionRef<void(int)> body) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  for (std::thread& thread : threads) thread.join();
}

void OnRanks(int size, absl::FunctionRef<void(Transport&)> body,
             const std::shared_ptr<GlooLibrary>& library = CreateStandIn()) {
  OnThreads(size, [&](int rank) {
    body(*CreateGlooTransport(library, rank, size, {kLong}).value());
  });
}

absl::Status Meet(Transport& transport, absl::Duration timeout = kLong) {
  std::vector<Transport::Bytes> all(transport.size());
  const std::byte mine[1] = {};
  return transport.ExchangeSlots(Within(timeout), mine, 128,
                                 absl::MakeSpan(all));
}

absl::StatusOr<std::unique_ptr<Transport>> Duplicate(Transport& transport) {
  std::vector<int> members(transport.size());
  std::iota(members.begin(), members.end(), 0);
  return transport.Split(Within(kLong), members);
}

void ExpectError(const absl::Status& status, absl::StatusCode code,
                 std::string_view text) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_TRUE(absl::StrContains(status.message(), text)) << status;
}

TEST(GlooTransport, AFailureClosesNeitherParentNorSiblingNorChild) {
  OnRanks(3, [](Transport& parent) {
    const auto sibling = Duplicate(parent).value();
    const auto failing = Duplicate(parent).value();
    const auto child = Duplicate(*failing).value();
    if (parent.rank() == 0) {
      ExpectError(Meet(*failing, kShort), kTooLate, "waited 20ms for rank 1");
    }
    EXPECT_TRUE(Meet(parent).ok());
    ExpectError(Meet(*failing), kAborted,
                parent.rank() == 0 ? "waited 20ms" : "with rank 0");
    EXPECT_TRUE(Meet(*sibling).ok());
    EXPECT_TRUE(Meet(*child).ok());
  });
}

// Rank 1 has left, so a receive from it cannot close rank 0's other connection.
TEST(GlooTransport, AnAbortReachesEveryPeerThatIsLeft) {
  OnRanks(3, [](Transport& parent) {
    auto group = Duplicate(parent).value();
    if (parent.rank() == 1) group.reset();
    EXPECT_TRUE(Meet(parent).ok());
    if (parent.rank() == 0) group->Abort(absl::AbortedError("enough"));
    if (parent.rank() == 2) {
      std::byte data;
      const Transfer receive = {
          .kind = Transfer::Kind::kRecv, .peer = 0, .bytes = 1, .dst = &data};
      ExpectError(group->Enqueue(Within(kLong), {receive}), kAborted, "rank 0");
    }
    EXPECT_TRUE(Meet(parent).ok());
  });
}

TEST(GlooTransport, ARankMayDropWhatItHasJustSplit) {
  OnRanks(5, [](Transport& transport) {
    for (int i = 0; i < 50; ++i) {
      const absl::Status status = Duplicate(transport).status();
      ASSERT_TRUE(status.ok()) << status;
    }
  });
}

TEST(GlooTransport, TwoThreadsUseAndSplitATransportAndItsDuplicate) {
  OnRanks(4, [](Transport& first) {
    EXPECT_NE(first.CreateWorker(), nullptr);
    const auto second = Duplicate(first).value();
    OnThreads(2, [&](int thread) {
      for (int i = 0; i < 20; ++i) {
        const auto group = Duplicate(thread == 0 ? first : *second).value();
        const auto sent = static_cast<std::byte>(2 * i + thread);
        std::byte got = sent;
        const bool is_root = group->rank() == i % 4;
        if (!is_root) got = ~sent;
        const Transfer broadcast = {.kind = Transfer::Kind::kBroadcast,
                                    .peer = i % 4,
                                    .bytes = 1,
                                    .src = is_root ? &sent : nullptr,
                                    .dst = is_root ? nullptr : &got};
        ASSERT_TRUE(group->Enqueue(Within(kLong), {broadcast}).ok());
        EXPECT_EQ(got, sent);
      }
    });
  });
}

TEST(GlooTransport, ARankThatNeverConnectsIsATimeout) {
  ExpectError(CreateGlooTransport(CreateStandIn(), 0, 2, {kShort}).status(),
              kTooLate, "not every rank connected within 20ms");
  ExpectError(CreateGlooTransport(CreateStandIn(), 2, 2, {kLong}).status(),
              absl::StatusCode::kInvalidArgument, "no rank 2");
  ExpectError(CreateGlooTransport(CreateStandIn(), 0, 2, {absl::ZeroDuration()})
                  .status(),
              absl::StatusCode::kInvalidArgument, "positive");
}

// Rank 1 fails to connect any group after the first.
class FailsToSplit final : public GlooLibrary {
 public:
  void WithLock(absl::FunctionRef<void()> body) override {
    inner_->WithLock(body);
  }
  absl::StatusOr<std::unique_ptr<Group>> Connect(
      std::string_view name, int rank, int size,
      std::chrono::milliseconds timeout,
      std::function<bool()> cancelled) override {
    if (++connects_ > size) {
      if (rank == 1) return absl::AbortedError("too many open files");
      rank_zero_waits.Notify();
    }
    return inner_->Connect(name, rank, size, timeout, std::move(cancelled));
  }

  absl::Notification rank_zero_waits;

 private:
  const std::shared_ptr<GlooLibrary> inner_ = CreateStandIn();
  std::atomic<int> connects_ = 0;
};

TEST(GlooTransport, AbortEndsASplitThatIsConnecting) {
  const auto library = std::make_shared<FailsToSplit>();
  const auto run_rank = [&](Transport& transport) {
    if (transport.rank() == 1) {
      return ExpectError(Duplicate(transport).status(), kAborted, "open files");
    }
    std::thread watchdog([&] {
      library->rank_zero_waits.WaitForNotification();
      transport.Abort(absl::AbortedError("the watchdog barked"));
    });
    const CallInfo forever = {};
    ExpectError(transport.Split(forever, {0, 1}).status(), kAborted, "barked");
    watchdog.join();
  };
  OnRanks(2, run_rank, library);
}

TEST(GlooTransport, ALargeMessageIsConfirmedInARingAndInAChain) {
  OnRanks(3, [](Transport& transport) {
    constexpr int kBytes = 4 << 20;
    const int rank = transport.rank();
    const std::vector<std::byte> sent(kBytes, static_cast<std::byte>(rank + 1));
    std::vector<std::byte> got(kBytes);
    const Transfer send = {.kind = Transfer::Kind::kSend,
                           .peer = (rank + 1) % 3,
                           .bytes = kBytes,
                           .src = sent.data()};
    const Transfer receive = {.kind = Transfer::Kind::kRecv,
                              .peer = (rank + 2) % 3,
                              .bytes = kBytes,
                              .dst = got.data()};
    EXPECT_TRUE(transport.Enqueue(Within(kLong), {send, receive}).ok());
    EXPECT_EQ(static_cast<int>(got.back()), receive.peer + 1);
    // Rank 1's send can end only after rank 0's call has returned.
    std::vector<std::vector<Transfer>> batches = {{send, receive}};
    if (rank != 1) batches = {{send}, {receive}};
    for (const std::vector<Transfer>& batch : batches) {
      EXPECT_TRUE(transport.Enqueue(Within(kLong), batch).ok());
    }
  });
}

// The stand-in never finishes a message of this size.
constexpr int kStuckBytes = 1 << 20;

absl::Status MoveStuckMessage(Transport& transport, int from, int to) {
  std::vector<std::byte> data(kStuckBytes);
  const bool sends = transport.rank() == from;
  // The waiter's thread stays until the deadline.
  return transport.Enqueue(
      Within(kLong),
      {Transfer{.kind = sends ? Transfer::Kind::kSend : Transfer::Kind::kRecv,
                .peer = sends ? to : from,
                .bytes = kStuckBytes,
                .src = sends ? data.data() : nullptr,
                .dst = sends ? nullptr : data.data()}});
}

// Rank 1 learns of it only by a probe, and rank 2 only from rank 1.
TEST(GlooTransport, AbortEndsAMessageHalfwayAndAllNameItsRank) {
  const auto run_rank = [](Transport& transport) {
    std::byte data;
    const Transfer receive = {
        .kind = Transfer::Kind::kRecv, .peer = 1, .bytes = 1, .dst = &data};
    std::thread watchdog([&] {
      if (transport.rank() != 0) return;
      absl::SleepFor(5 * kShort);
      transport.Abort(absl::AbortedError("the watchdog barked"));
    });
    const absl::Status status =
        transport.rank() == 2 ? transport.Enqueue(Within(kLong), {receive})
                              : MoveStuckMessage(transport, 0, 1);
    watchdog.join();
    EXPECT_EQ(status.code(), kAborted);
    EXPECT_EQ(status.message(),
              transport.rank() == 0
                  ? "the watchdog barked"
                  : "rank 0 closed the communicator: the watchdog barked");
  };
  OnRanks(3, run_rank, CreateStandIn(kStuckBytes));
}

TEST(ExitGuard, ReleasesWhatOtherThreadsWaitOnAndKeepsThemOut) {
  ExitGuard guard;
  absl::Notification released;
  absl::Notification waits;
  std::atomic<bool> ended = false;
  std::thread other([&] {
    EXPECT_TRUE(guard.Run(nullptr, [] {}));
    EXPECT_FALSE(guard.Run([&] { released.Notify(); },
                           [&] {
                             waits.Notify();
                             released.WaitForNotification();
                             ended = true;
                           }));
    EXPECT_FALSE(guard.Run(nullptr, [] { ADD_FAILURE() << "it got in"; }));
  });
  waits.WaitForNotification();
  guard.BeginExit();
  EXPECT_TRUE(ended);
  EXPECT_TRUE(guard.Run(nullptr, [] {}));
  other.join();
}

}  // namespace
}  // namespace treecomm::internal::gloo
