// Faults, on real processes. bench/compare/faults measures how soon they are
// noticed.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/backends/shm/tests/job.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::internal::shm {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kKilled = SIGKILL;  // As a status of waitpid.
constexpr absl::Duration kLong = absl::Seconds(30);
constexpr absl::Duration kMoment = absl::Milliseconds(50);

// Returns each process's status: 0 if its expectations held. One that stops is
// killed once the others have ended.
std::vector<int> OnProcesses(int size, absl::FunctionRef<void(int)> body) {
  std::vector<pid_t> pids;
  for (int rank = 0; rank < size; ++rank) {
    pids.push_back(fork());
    if (pids.back() != 0) continue;
    body(rank);
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  std::vector<int> statuses(size);
  for (int rank = 0; rank < size; ++rank) {
    waitpid(pids[rank], &statuses[rank], WUNTRACED);
  }
  for (int rank = 0; rank < size; ++rank) {
    if (!WIFSTOPPED(statuses[rank])) continue;
    kill(pids[rank], SIGKILL);
    waitpid(pids[rank], &statuses[rank], 0);
  }
  return statuses;
}

std::vector<int> OnRanks(int size,
                         absl::FunctionRef<void(Communicator&)> body) {
  const std::string job = NewJob();
  return OnProcesses(size, [&](int rank) {
    Communicator comm =
        CreateShmCommunicator(job, rank, size, {.timeout = kLong}).value();
    const Deadline deadline = Deadline::After(kLong);
    body(comm);
    EXPECT_FALSE(deadline.Passed()) << "only the deadline ended a call";
  });
}

void RaiseSoon(int signal) {
  std::thread([signal] {
    absl::SleepFor(kMoment);
    kill(getpid(), signal);
  }).detach();
}

// Nearly all of its time is spent in the middle of a message.
absl::Status BroadcastUntilItFails(Communicator& comm, int root) {
  const Tree tree = Tensor::Zeros(DType::kU8, {32 << 20}).value();
  absl::Status status;
  while (status.ok()) status = Broadcast(comm, tree, {.root = root}).status();
  return status;
}

void ExpectNamesRankOne(const absl::Status& status) {
  EXPECT_EQ(status.code(), absl::StatusCode::kAborted);
  EXPECT_THAT(status.message(),
              testing::EndsWith(": the process of rank 1 has ended"));
}

TEST(ShmProcesses, AllNameARankThatIsKilledInAMessage) {
  for (const int root : {0, 1, 3}) {
    EXPECT_THAT(OnRanks(4,
                        [&](Communicator& comm) {
                          ASSERT_TRUE(Barrier(comm).ok());
                          if (comm.rank() == 1) RaiseSoon(SIGKILL);
                          ExpectNamesRankOne(BroadcastUntilItFails(comm, root));
                        }),
                ElementsAre(0, kKilled, 0, 0));
  }
}

// Rank 1 has sent its slot, and rank 2 comes only once rank 0 has given up.
TEST(ShmProcesses, ADeathEndsAWaitForAnotherRank) {
  const auto run_rank = [](Communicator& comm) {
    Communicator other = Split(comm, comm.rank() % 2).value().value();
    if (comm.rank() == 1) RaiseSoon(SIGKILL);
    if (comm.rank() == 2) {
      ASSERT_TRUE(Barrier(other).ok());
    }
    ExpectNamesRankOne(Barrier(comm));
    if (comm.rank() == 0) {
      EXPECT_TRUE(Barrier(other).ok());
    }
  };
  EXPECT_THAT(OnRanks(3, run_rank), ElementsAre(0, kKilled, 0));
}

TEST(ShmProcesses, ARankThatOnlySendsNoticesLongBeforeItsRingIsFull) {
  const auto run_rank = [](Communicator& comm) {
    Prepared broadcast = PrepareBroadcast(comm, Tensor::Scalar(1.0F)).value();
    if (comm.rank() == 1) raise(SIGKILL);
    absl::Status status;
    for (int i = 0; i < 1000 && status.ok(); ++i) {
      absl::SleepFor(absl::Milliseconds(10));
      status = broadcast.Run();
    }
    ExpectNamesRankOne(status);
  };
  EXPECT_THAT(OnRanks(2, run_rank), ElementsAre(0, kKilled));
}

TEST(ShmProcesses, ARankThatHasDoneItsPartMayExit) {
  const auto run_rank = [](Communicator& comm) {
    ASSERT_TRUE(Barrier(comm).ok());
    if (comm.rank() == 2) _exit(0);
    if (comm.rank() == 0) absl::SleepFor(2 * kMoment);
    const absl::Status status =
        comm.rank() == 0 ? Send(comm, 1, 1) : Recv(comm, 0).status();
    EXPECT_EQ(status, absl::OkStatus());
  };
  EXPECT_THAT(OnRanks(3, run_rank), Each(0));
}

TEST(ShmProcesses, AStoppedRankIsWaitedForUntilTheDeadline) {
  const auto run_rank = [](Communicator& comm) {
    ASSERT_TRUE(Barrier(comm).ok());
    if (comm.rank() == 1) RaiseSoon(SIGSTOP);
    if (comm.rank() == 0) comm.set_timeout(absl::Seconds(1));
    const absl::Status status = BroadcastUntilItFails(comm, 1);
    if (comm.rank() == 1) absl::SleepFor(kLong);
    EXPECT_EQ(status.code(), absl::StatusCode::kDeadlineExceeded);
    EXPECT_THAT(status.message(), HasSubstr("waited 1s for rank 1"));
  };
  EXPECT_THAT(OnRanks(2, run_rank), ElementsAre(0, kKilled));
}

TEST(ShmProcesses, AForkedChildNeitherHarmsItsParentNorKeepsItAlive) {
  int pipe_ends[2];
  ASSERT_EQ(pipe(pipe_ends), 0);
  const auto run_rank = [&](Communicator& comm) {
    const auto misuse = [&](int) {
      EXPECT_THAT(Barrier(comm).message(), HasSubstr("was forked"));
      comm.Abort();
      const Communicator dropped = std::move(comm);
    };
    EXPECT_THAT(OnProcesses(1, misuse), Each(0));
    ASSERT_TRUE(Barrier(comm).ok());
    if (comm.rank() == 0) return ExpectNamesRankOne(Barrier(comm));
    if (fork() != 0) raise(SIGKILL);
    // Stays until the test has closed its end.
    close(pipe_ends[1]);
    char byte = 0;
    _exit(static_cast<int>(read(pipe_ends[0], &byte, 1)));
  };
  EXPECT_THAT(OnRanks(2, run_rank), ElementsAre(0, kKilled));
  for (const int end : pipe_ends) close(end);
}

// What has no name and no open socket cannot outlast the processes.
TEST(ShmProcesses, NothingHasANameOnceTheRanksHaveMet) {
  const auto run_rank = [](Communicator& comm) {
    ASSERT_TRUE(Barrier(comm).ok());
    int shared = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(" rw-s ") == line.npos) continue;
      ++shared;
      EXPECT_THAT(line, HasSubstr("/memfd:treecomm (deleted)"));
    }
    EXPECT_GT(shared, 0);
  };
  const auto count_sockets = [] {
    int count = 0;
    for (const auto& file :
         std::filesystem::directory_iterator("/proc/self/fd")) {
      count += file.is_socket() ? 1 : 0;
    }
    return count;
  };
  const int inherited = count_sockets();
  EXPECT_THAT(OnRanks(3,
                      [&](Communicator& comm) {
                        run_rank(comm);
                        EXPECT_EQ(count_sockets(), inherited);
                      }),
              Each(0));
}

#ifdef __linux__  // macOS has no RUSAGE_THREAD.
absl::Duration ProcessorTime(const rusage& usage) {
  return absl::DurationFromTimeval(usage.ru_utime) +
         absl::DurationFromTimeval(usage.ru_stime);
}

TEST(ShmProcesses, AnIdleRankSleeps) {
  const auto run_rank = [](Communicator& comm) {
    if (comm.rank() == 1) absl::SleepFor(10 * kMoment);
    rusage before = {};
    rusage after = {};
    getrusage(RUSAGE_THREAD, &before);
    const absl::Time start = absl::Now();
    ASSERT_TRUE(Barrier(comm).ok());
    getrusage(RUSAGE_THREAD, &after);
    // It wakes only to look for deaths, however long the wait turns out.
    const int64_t checks = (absl::Now() - start) / absl::Milliseconds(20);
    EXPECT_LE(after.ru_nvcsw - before.ru_nvcsw, checks + 10);
    EXPECT_LT(ProcessorTime(after) - ProcessorTime(before), 2 * kMoment);
  };
  EXPECT_THAT(OnRanks(2, run_rank), Each(0));
}
#endif

TEST(ShmProcesses, ALaunchersJobMustBeOnOneMachine) {
  const std::string job = NewJob();
  for (const char* local_size : {"2", "1"}) {
    const auto run_rank = [&](int rank) {
      setenv("TREECOMM_JOB", job.c_str(), 1);
      setenv("RANK", rank == 0 ? "0" : "1", 1);
      setenv("WORLD_SIZE", "2", 1);
      setenv("LOCAL_WORLD_SIZE", local_size, 1);
      EXPECT_THAT(CreateShmTransport(kLong).status().ToString(),
                  HasSubstr(*local_size == '2' ? "OK" : "spans machines"));
    };
    EXPECT_THAT(OnProcesses(2, run_rank), Each(0));
  }
}

TEST(ShmProcesses, AllRanksSayWhatTheSystemLacks) {
  const std::string job = NewJob();
  const auto run_rank = [&](int rank) {
    const rlimit limit = {1 << 30, 1 << 30};
    if (rank == 0) setrlimit(RLIMIT_FSIZE, &limit);
    const absl::Status status =
        CreateShmTransport(job, rank, 3, kLong).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kUnavailable);
    EXPECT_THAT(status.message(), HasSubstr("on rank 0, shared memory needs"));
  };
  EXPECT_THAT(OnProcesses(3, run_rank), Each(0));
}

}  // namespace
}  // namespace treecomm::internal::shm
