// How ranks meet, and how they fail to. Ranks are threads.

#include "treecomm/backends/shm/meeting.h"

#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/shm/linux.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/backends/shm/tests/job.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::internal::shm {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;

struct Caller {
  int rank;
  int size;
};

std::vector<std::string> Outcomes(const std::vector<Caller>& callers,
                                  absl::Duration timeout) {
  const std::string job = NewJob();
  std::vector<std::string> outcomes(callers.size());
  std::vector<std::thread> threads;
  threads.reserve(callers.size());
  for (size_t i = 0; i < callers.size(); ++i) {
    threads.emplace_back([&, i] {
      outcomes[i] =
          CreateShmTransport(job, callers[i].rank, callers[i].size, timeout)
              .status()
              .ToString();
    });
  }
  for (std::thread& thread : threads) thread.join();
  return outcomes;
}

TEST(Meeting, SaysWhoIsMissingOrWrong) {
  const absl::Duration soon = absl::Milliseconds(50);
  const absl::Duration later = absl::Seconds(60);
  EXPECT_THAT(Outcomes({{0, 3}}, soon),
              Contains("DEADLINE_EXCEEDED: waited 50ms for ranks 1-2"));
  EXPECT_THAT(Outcomes({{1, 2}}, soon),
              Contains("DEADLINE_EXCEEDED: waited 50ms for rank 0"));
  EXPECT_THAT(Outcomes({{0, 2}, {1, 3}}, later),
              Each(HasSubstr("rank 0 expects 2 ranks, and rank 1 expects 3")));
  EXPECT_THAT(Outcomes({{0, 3}, {1, 3}, {1, 3}}, later),
              Each(HasSubstr("two processes are rank 1")));
  EXPECT_THAT(Outcomes({{2, 2}, {-1, 2}, {0, 1025}}, later),
              Each(HasSubstr("INVALID_ARGUMENT")));
}

TEST(Meeting, AJobsNameServesAgain) {
  const std::string job = NewJob();
  const auto run_rank = [&](int rank) {
    for (int i = 0; i < 20; ++i) {
      Communicator comm = CreateShmCommunicator(job, rank, 2).value();
      EXPECT_EQ(comm.neighbours(), std::vector<int>{1 - rank});
      EXPECT_EQ(AllReduce(comm, i).value().as<int64_t>().value(), 2 * i);
    }
  };
  std::thread other(run_rank, 1);
  run_rank(0);
  other.join();
}

TEST(Meeting, AGuestThatConnectedAndWentIsNotWaitedFor) {
  const Invitation invitation = {FingerprintOf(AsBytes(NewJob())), {}};
  const std::vector<int> ranks = {3, 5};
  const auto never = [] { return absl::OkStatus(); };
  File listener = Listen(invitation.SocketName()).value();
  ASSERT_TRUE(Connect(invitation.SocketName()).ok());
  EXPECT_EQ(Host(std::move(listener), {invitation, ranks, 0, {}, never, true})
                .status()
                .message(),
            "rank 5 went away while the ranks met");
}

TEST(Meeting, ACallerWithoutTheSecretGetsNothingAndStopsNobody) {
  const Invitation invitation = {FingerprintOf(AsBytes(NewJob())), {1, 2}};
  const std::vector<int> ranks = {0, 1};
  const auto never = [] { return absl::OkStatus(); };
  const auto meeting = [&](int index, Fingerprint secret) {
    return Meeting{{invitation.name, secret}, ranks, index, {}, never};
  };
  const auto call = [&] { return Connect(invitation.SocketName()).value(); };
  std::thread host([&, listener = Listen(invitation.SocketName())]() mutable {
    EXPECT_TRUE(
        Host(std::move(listener).value(), meeting(0, invitation.secret)).ok());
  });
  const File silent = call();
  EXPECT_THAT(Visit(call(), meeting(1, {1, 3})).status().message(),
              HasSubstr("rank 0 went away"));
  EXPECT_TRUE(Visit(call(), meeting(1, invitation.secret)).ok());
  host.join();
}

}  // namespace
}  // namespace treecomm::internal::shm
