// Asynchronous calls on the stand-in, which reports any use of memory that
// streams do not order.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

class SideStream : public testing::Test {
 protected:
  ~SideStream() override {
    cuda_->DestroyPool(pool_);
    EXPECT_OK(stand_in_.CheckNoLeaks());
  }

  // PyTorch's allocator gives memory for its current stream, and reuses it
  // there as soon as it is dropped.
  NcclOptions LikePyTorchs() {
    NcclOptions options;
    options.allocate = [this](
                           int gpu, int64_t bytes,
                           void* on) -> absl::StatusOr<std::shared_ptr<void>> {
      const auto stream = static_cast<Stream>(on);
      TC_ASSIGN_OR_RETURN(std::byte * memory,
                          cuda_->Allocate(pool_, bytes, stream));
      return std::shared_ptr<std::byte>(memory,
                                        [=, cuda = cuda_](std::byte* dead) {
                                          const GpuScope scope(*cuda, gpu);
                                          cuda->Free(dead, stream);
                                        });
    };
    return options;
  }

  // Whether a stream can get past all that it has been given.
  bool IsFree(Stream stream) {
    Event event = cuda_->CreateEvent().value();
    EXPECT_OK(cuda_->Record(event, stream));
    cuda_->Pause(Awaited::kGpu, 0);
    const bool done = cuda_->IsDone(event).value();
    cuda_->DestroyEvent(event);
    return done;
  }

  NcclStandIn stand_in_{
      {.gpus = 2, .schedule = NcclStandInOptions::Schedule::kLazy}};
  const std::shared_ptr<CudaApi> cuda_ = LinkedVendor()->cuda;
  Pool pool_ = cuda_->CreatePool({}).value();
};

TEST_F(SideStream, OnlyWaitHoldsUpTheCallersStream) {
  absl::Notification checked;
  EXPECT_OK(RunOnGpus({}, [&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(const Tree input,
                        ToDevice(comm, Sample(comm.rank() + 1)));
    TC_ASSIGN_OR_RETURN(Prepared sum, PrepareAllReduce(comm, input));
    TC_RETURN_IF_ERROR(sum.Run());
    TC_RETURN_IF_ERROR(comm.Synchronize());
    if (comm.rank() == 1) checked.WaitForNotification();
    const int64_t host_waits = stand_in_.counters(comm.rank()).host_waits;
    const Pending run = Submit(sum);
    if (comm.rank() == 0) {
      EXPECT_FALSE(run.IsDone());
      EXPECT_TRUE(IsFree(nullptr));
      EXPECT_OK(run.Wait());
      EXPECT_EQ(stand_in_.counters(0).host_waits, host_waits + 1);  // Our own.
      EXPECT_FALSE(IsFree(nullptr));
      checked.Notify();
    }
    TC_RETURN_IF_ERROR(run.Wait());
    return ExpectSample(comm, sum.result(), 3);
  }));
}

TEST_F(SideStream, MemoryOfTheCallersStreamIsHeldUntilTheWorkEnds) {
  NcclOptions options = LikePyTorchs();
  options.allocate = [allocate = options.allocate](int gpu, int64_t bytes,
                                                   void* stream) {
    EXPECT_EQ(stream, nullptr);
    return allocate(gpu, bytes, stream);
  };
  const auto run = [](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Tree tree, ToDevice(comm, Sample(1)));
    for (int i = 0; i < 3; ++i) {
      const auto sum = [tree](Communicator& own) {
        return AllReduce(own, tree);
      };
      Submit(comm, sum);  // Its result is dropped at once.
      TC_ASSIGN_OR_RETURN(tree, Submit(comm, sum).Wait());
    }
    return ExpectSample(comm, tree, 8);
  };
  EXPECT_OK(RunOnGpus({}, run, options));
}

// Rank 0's default stream is stuck behind another communicator's work, as it
// can be behind FSDP's, while treecomm moves on to a second stream.
TEST_F(SideStream, ANewStreamCanWaitForTreecommsOwnWorkAlone) {
  for (const bool waits : {true, false}) {
    void* const second = stand_in_.CreateStream(0).value();
    void* current = nullptr;
    NcclOptions options = LikePyTorchs();
    options.stream = [&](int) { return current; };
    options.waits_for_previous_stream = waits;
    absl::Notification checked;
    EXPECT_OK(RunOnGpus({}, [&](Communicator& other) -> absl::Status {
      TC_ASSIGN_OR_RETURN(const Tree input, ToDevice(other, Sample(1)));
      TC_ASSIGN_OR_RETURN(Prepared stuck, PrepareAllReduce(other, input));
      TC_RETURN_IF_ERROR(other.Synchronize());
      if (other.rank() == 1) {
        checked.WaitForNotification();
        return stuck.Run();
      }
      const auto alone = [](absl::Span<std::byte>) { return absl::OkStatus(); };
      TC_ASSIGN_OR_RETURN(Communicator comm,
                          CreateNcclCommunicator(0, 1, alone, options));
      TC_ASSIGN_OR_RETURN(const Tree mine, ToDevice(comm, Sample(5)));
      TC_RETURN_IF_ERROR(stuck.Run());
      current = second;
      TC_ASSIGN_OR_RETURN(const Tree sum, AllReduce(comm, mine));
      EXPECT_EQ(IsFree(static_cast<Stream>(second)), !waits);
      checked.Notify();
      return ExpectSample(comm, sum, 5);
    }));
  }
  EXPECT_ERROR(
      RunOnGpus({}, ExpectWorking, {.waits_for_previous_stream = false}),
      kBadInput, "needs an allocator");
}

}  // namespace
}  // namespace treecomm::internal::gpu
