// Runs in five processes, with an MPI that the program starts and finalizes.

#include "treecomm/backends/mpi/transport.h"

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/backends/p2p/tuning.h"

namespace treecomm::internal::mpi {
namespace {

using Data = std::vector<std::byte>;
using Kind = Transfer::Kind;
using p2p::Tuning;

constexpr Tuning kTiny = {.chunk_bytes = 1000,
                          .segment_bytes = 700,
                          .window = 8,
                          .max_direct_ranks = 1};
constexpr absl::Duration kLong = absl::Minutes(1);
constexpr absl::Duration kShort = absl::Milliseconds(50);
// Too large for an MPI to send before the receiver asks for it.
constexpr int64_t kLarge = 4 << 20;

CallInfo Within(absl::Duration timeout) {
  return {.deadline = Deadline::After(timeout)};
}

std::unique_ptr<Transport> Open(const Tuning& tuning = {},
                                MPI_Comm comm = MPI_COMM_WORLD) {
  return CreateTransport(comm, kLong, tuning).value();
}

Data Pattern(int seed, size_t bytes) {
  Data data(bytes);
  for (size_t i = 0; i < bytes; ++i) data[i] = std::byte(i % 251 + seed * 7);
  return data;
}

Transfer SendTo(int peer, const Data& data) {
  return {.kind = Kind::kSend,
          .peer = peer,
          .bytes = std::ssize(data),
          .src = data.data()};
}

Transfer RecvFrom(int peer, Data& data) {
  return {.kind = Kind::kRecv,
          .peer = peer,
          .bytes = std::ssize(data),
          .dst = data.data()};
}

absl::Status Meet(Transport& transport, absl::Duration timeout = kLong) {
  std::vector<Transport::Bytes> all(transport.size());
  return transport.ExchangeSlots(Within(timeout), Pattern(0, 1), 128,
                                 absl::MakeSpan(all));
}

// Orders the steps of a test, outside the transport and without spinning.
void AllArrive() {
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; !done; absl::SleepFor(absl::Microseconds(200))) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
}

void ExpectError(const absl::Status& status, absl::StatusCode code,
                 const std::string& text) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_TRUE(absl::StrContains(status.message(), text)) << status;
}

void ExpectSlotsArrive(Transport& transport) {
  constexpr size_t kCapacity = 128;
  std::vector<Transport::Bytes> all(transport.size());
  for (int step = 0; step < 6; ++step) {
    const auto slot = [&](int rank) {
      return Pattern(rank + step,
                     step == 0 ? kCapacity : 1 + (rank * 37 + step) % 100);
    };
    ASSERT_TRUE(transport
                    .ExchangeSlots(Within(kLong), slot(transport.rank()),
                                   kCapacity, absl::MakeSpan(all))
                    .ok());
    for (int rank = 0; rank < transport.size(); ++rank) {
      EXPECT_EQ(Data(all[rank].begin(), all[rank].end()), slot(rank));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(all[rank].data()) % 16, 0);
    }
  }
}

// One broadcast from each of `roots`, the first much the largest, beside a
// ring.
void ExpectBatchArrives(Transport& transport, const std::vector<int>& roots) {
  const int rank = transport.rank();
  const int size = transport.size();
  const auto sent = [](int i) { return Pattern(i, i == 0 ? 40'001 : 2'000); };
  std::vector<Data> buffers(roots.size());
  std::vector<Transfer> batch;
  for (int i = 0; i < std::ssize(roots); ++i) {
    const bool is_root = roots[i] == rank;
    buffers[i] = is_root ? sent(i) : Data(sent(i).size());
    batch.push_back(is_root ? SendTo(rank, buffers[i])
                            : RecvFrom(roots[i], buffers[i]));
    batch.back().kind = Kind::kBroadcast;
  }
  const int left = (rank + size - 1) % size;
  const Data mine = Pattern(rank, 20'000 + rank);
  Data lefts(20'000 + left);
  if (size > 1) {
    batch.insert(batch.begin(), SendTo((rank + 1) % size, mine));
    batch.push_back(RecvFrom(left, lefts));
  }
  ASSERT_TRUE(transport.Enqueue(Within(kLong), batch).ok());
  for (int i = 0; i < std::ssize(roots); ++i)
    EXPECT_TRUE(buffers[i] == sent(i));
  EXPECT_TRUE(size == 1 || lefts == Pattern(left, lefts.size()));
}

TEST(MpiControl, IsOfferedOnlyToTheJobThatMpiSpans) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ASSERT_NE(open_mpi_control, nullptr);
  EXPECT_EQ(open_mpi_control(rank, 5, kLong).value()->rank(), rank);
  EXPECT_EQ(open_mpi_control(rank, 6, kLong).value(), nullptr);
  EXPECT_TRUE(absl::IsFailedPrecondition(
      open_mpi_control((rank + 1) % 5, 5, kLong).status()));
}

TEST(MpiTransport, MovesSlotsAndBatchesOnEverySizeOfGroup) {
  for (const Tuning& tuning : {Tuning(), kTiny}) {
    const std::unique_ptr<Transport> all = Open(tuning);
    for (int size = 1; size <= all->size(); ++size) {
      std::vector<int> members;
      for (int i = size; all->rank() < size && i-- > 0;) members.push_back(i);
      const auto group = all->Split(Within(kLong), members).value();
      ASSERT_EQ(group == nullptr, members.empty());
      if (group == nullptr) continue;
      EXPECT_EQ(group->rank(), size - 1 - all->rank());
      EXPECT_EQ(group->world_rank(), all->rank());
      ExpectSlotsArrive(*group);
      ExpectBatchArrives(*group, {size - 1});
      ExpectBatchArrives(*group, {0, size / 2, 0, size - 1});
    }
  }
}

TEST(MpiTransport, HasNoWorkerBelowThreadMultiple) {
  EXPECT_EQ(Open()->CreateWorker(), nullptr);
}

TEST(MpiTransport, WorksOnADuplicateOfTheCallersCommunicator) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  int word = 0;
  MPI_Request request;
  MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
  const std::unique_ptr<Transport> transport = Open({}, half);
  EXPECT_EQ(transport->rank(), rank / 2);
  ExpectSlotsArrive(*transport);

  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  EXPECT_FALSE(done);
  MPI_Cancel(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Errhandler handler;
  MPI_Comm_get_errhandler(half, &handler);
  EXPECT_EQ(handler, MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  MPI_Comm_free(&half);
  ExpectSlotsArrive(*transport);

  ExpectError(CreateTransport(MPI_COMM_NULL, kLong, {}).status(),
              absl::StatusCode::kInvalidArgument, "MPI_COMM_NULL");
}

TEST(MpiTransport, GivesItsDuplicatesBack) {
  // MPICH has only about two thousand.
  for (int i = 0; i < 2500; ++i) {
    ASSERT_TRUE(CreateTransport(MPI_COMM_SELF, kLong, {}).ok()) << i;
  }
}

TEST(MpiTransport, ALateRankTimesTheOthersOutAndFailsToo) {
  for (const bool in_split : {false, true}) {
    const std::unique_ptr<Transport> transport = Open();
    const auto call = [&](absl::Duration timeout) {
      return in_split ? transport->Split(Within(timeout), {}).status()
                      : Meet(*transport, timeout);
    };
    const int rank = transport->rank();
    if (rank != 4) {
      // The others learn of it from rank 0.
      ExpectError(call(rank == 0 ? kShort : kLong),
                  absl::StatusCode::kDeadlineExceeded, "waited 50ms for rank");
    }
    AllArrive();
    ExpectError(call(kLong), absl::StatusCode::kAborted, "waited 50ms");
  }
}

TEST(MpiTransport, AbortFromAnotherThreadReleasesEveryRank) {
  for (const Tuning& tuning : {Tuning(), kTiny}) {
    const std::unique_ptr<Transport> transport = Open(tuning);
    std::thread watchdog([&] {
      if (transport->rank() != 0) return;
      absl::SleepFor(kShort);
      transport->Abort(absl::AbortedError("the watchdog barked"));
    });
    if (transport->rank() != 4) {
      ExpectError(transport->Split(Within(kLong), {}).status(),
                  absl::StatusCode::kAborted, "the watchdog barked");
    }
    watchdog.join();
    AllArrive();
  }
}

TEST(MpiTransport, ACallThatTheAbortingRankCompletedSucceeds) {
  for (int i = 0; i < 5; ++i) {
    const std::unique_ptr<Transport> transport = Open();
    EXPECT_TRUE(Meet(*transport).ok());
    if (transport->rank() == i) transport->Abort(absl::AbortedError("enough"));
    ExpectError(Meet(*transport), absl::StatusCode::kAborted, "enough");
  }
}

TEST(MpiTransport, ARankThatLeavesIsAnErrorAtOnce) {
  const std::unique_ptr<Transport> transport = Open();
  if (transport->rank() == 2) return;
  ExpectError(Meet(*transport), absl::StatusCode::kAborted, "rank 2 left");
}

TEST(MpiTransport, MessagesOfTheWrongSizeAreErrors) {
  for (const int bytes : {50, 200}) {
    const std::unique_ptr<Transport> transport = Open();
    Data data(transport->rank() == 0 ? bytes : 100);
    if (transport->rank() == 0) {
      transport->Enqueue(Within(kLong), {SendTo(1, data)}).IgnoreError();
    } else if (transport->rank() == 1) {
      ExpectError(transport->Enqueue(Within(kLong), {RecvFrom(0, data)}),
                  absl::StatusCode::kAborted, "rank 0");
    }
  }
}

TEST(MpiTransport, AFailedReceiveIsCancelledAndAFailedSendKeepsItsMemory) {
  for (const bool send : {false, true}) {
    std::unique_ptr<Transport> transport = Open();
    auto data = std::make_shared<Data>(kLarge);
    const std::weak_ptr<Data> watch = data;
    if (transport->rank() == 0) {
      ExpectError(
          transport->Enqueue(Within(kShort),
                             {send ? SendTo(1, *data) : RecvFrom(1, *data)}),
          absl::StatusCode::kDeadlineExceeded, "for rank 1");
      transport->Abandon(send ? std::move(data) : data);
      EXPECT_EQ(watch.use_count(), 1);
    }
    AllArrive();
    if (transport->rank() == 1 && !send) {
      const Data late = Pattern(1, kLarge);
      ExpectError(transport->Enqueue(Within(kLong), {SendTo(0, late)}),
                  absl::StatusCode::kAborted, "rank 0 failed");
    }
    AllArrive();
    if (transport->rank() == 0) {
      transport.reset();
      ASSERT_FALSE(watch.expired());
      EXPECT_TRUE(*watch.lock() == Data(kLarge));
    }
  }
  // What was left over reaches no later communicator.
  ExpectBatchArrives(*Open(), {0, 1});
}

}  // namespace
}  // namespace treecomm::internal::mpi

// In MPI_Init, MPICH 5.0 copies 4 KiB from a shorter address of UCX's.
// NOLINTNEXTLINE(readability-identifier-naming): AddressSanitizer's name.
extern "C" const char* __asan_default_suppressions() {
  return "interceptor_via_fun:MPIDI_UCX_comm_addr_exchange\n";
}

// MPICH does not free all of its own tables.
// NOLINTNEXTLINE(readability-identifier-naming): LeakSanitizer's name.
extern "C" const char* __lsan_default_suppressions() { return "leak:libmpi\n"; }

int main(int argc, char** argv) {
  namespace mpi = treecomm::internal::mpi;
  testing::InitGoogleTest(&argc, argv);
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  const int result = RUN_ALL_TESTS();

  // Finalizing closes what is still open, and nothing can start afterwards.
  const std::unique_ptr<treecomm::Transport> survivor = mpi::Open();
  MPI_Finalize();
  const bool closed =
      absl::IsAborted(mpi::Meet(*survivor)) &&
      absl::IsFailedPrecondition(
          mpi::CreateTransport(MPI_COMM_WORLD, mpi::kLong, {}).status());
  return closed ? result : 1;
}
