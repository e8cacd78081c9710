// MPI moves data only while it is being called. These ranks wait for each other
// outside MPI after every call, so a call that needs more of a rank that has
// already returned runs into its deadline.

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/backends/mpi/mpi_backend.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

// A barrier in shared memory, which does not call MPI while it waits.
class SharedMemoryBarrier {
 public:
  SharedMemoryBarrier() {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    void* memory = nullptr;
    MPI_Win_allocate_shared(rank == 0 ? sizeof(State) : 0, 1, MPI_INFO_NULL,
                            MPI_COMM_WORLD, static_cast<void*>(&memory),
                            &window_);
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, 0, &bytes, &unit,
                         static_cast<void*>(&memory));
    state_ = rank == 0 ? new (memory) State() : static_cast<State*>(memory);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  ~SharedMemoryBarrier() { MPI_Win_free(&window_); }

  // Waits for all ranks, and returns whether all passed true.
  bool AllOk(bool ok) {
    ++turn_;
    if (!ok) state_->failed_turn = turn_;
    ++state_->arrivals;
    while (state_->arrivals < turn_ * size_) std::this_thread::yield();
    return state_->failed_turn != turn_;
  }

 private:
  struct State {
    std::atomic<int> arrivals = 0;
    std::atomic<int> failed_turn = 0;
  };

  MPI_Win window_ = MPI_WIN_NULL;
  State* state_ = nullptr;
  int size_ = 0;
  int turn_ = 0;
};

void ExpectEveryTurnEnds(int turns,
                         absl::FunctionRef<absl::Status(Communicator&)> call) {
  Communicator comm = CreateMpiCommunicator().value();
  comm.set_timeout(absl::Seconds(10));
  SharedMemoryBarrier barrier;
  for (int turn = 0; turn < turns; ++turn) {
    const absl::Status status = call(comm);
    EXPECT_TRUE(status.ok()) << "turn " << turn << ": " << status;
    ASSERT_TRUE(barrier.AllOk(status.ok()));
  }
}

Tree Matrices(int count, int64_t rows) {
  std::vector<Tree> leaves;
  leaves.reserve(count);
  for (int i = 0; i < count; ++i) {
    leaves.emplace_back(Tensor::Zeros(DType::kF32, {rows, 256}).value());
  }
  return Tree::List(leaves);
}

TEST(MpiProgress, ReshardOfManyLargeLeaves) {
  for (const int leaves : {64, 200}) {
    const Tree tree = Matrices(leaves, 64);
    ExpectEveryTurnEnds(300, [&](Communicator& comm) {
      const Mesh mesh({comm.size()});
      return Reshard(comm, tree, Layout(mesh, {Shard{0}}),
                     Layout(mesh, {Replicate{}}))
          .status();
    });
  }
}

TEST(MpiProgress, BroadcastOfManyLargeLeaves) {
  const Tree tree = Matrices(200, 32);
  ExpectEveryTurnEnds(
      100, [&](Communicator& comm) { return Broadcast(comm, tree).status(); });
}

TEST(MpiProgress, BroadcastThatFitsInTheSlot) {
  const Tree tree = Matrices(1, 16);
  ExpectEveryTurnEnds(
      1000, [&](Communicator& comm) { return Broadcast(comm, tree).status(); });
}

TEST(MpiProgress, SlotsAroundTheLimitsOfEagerMessages) {
  for (const int64_t first : {3800, 7800}) {
    int64_t turn = 0;
    ExpectEveryTurnEnds(600, [&](Communicator& comm) {
      const int64_t bytes = first + turn++;
      return Broadcast(comm, Tensor::Zeros(DType::kU8, {bytes}).value())
          .status();
    });
  }
}

// Each rank's send ends only when the next rank receives.
TEST(MpiProgress, RingOfSendRecv) {
  const Tree tree = Matrices(100, 32);
  ExpectEveryTurnEnds(100, [&](Communicator& comm) {
    const int size = comm.size();
    return SendRecv(comm, tree, (comm.rank() + 1) % size,
                    (comm.rank() + size - 1) % size)
        .status();
  });
}

}  // namespace
}  // namespace treecomm

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string_view(argv[1]) == "--few_buffers") {
    // MPICH then has to postpone an acknowledgement after a single message.
    setenv("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS", "1", /*overwrite=*/0);
  }
  MPI_Init(&argc, &argv);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return result;
}
