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
  ~SideStream() override { EXPECT_OK(stand_in_.CheckNoLeaks()); }

  // Whether the default stream can get past all that it has been given.
  bool CallerStreamIsFree() {
    Event event = cuda_->CreateEvent().value();
    EXPECT_OK(cuda_->Record(event, nullptr));
    cuda_->Pause(Awaited::kGpu, 0);
    const bool done = cuda_->IsDone(event).value();
    cuda_->DestroyEvent(event);
    return done;
  }

  NcclStandIn stand_in_{
      {.gpus = 2, .schedule = NcclStandInOptions::Schedule::kLazy}};
  const std::shared_ptr<CudaApi> cuda_ = LinkedVendor()->cuda;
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
      EXPECT_TRUE(CallerStreamIsFree());
      EXPECT_OK(run.Wait());
      EXPECT_EQ(stand_in_.counters(0).host_waits, host_waits + 1);  // Our own.
      EXPECT_FALSE(CallerStreamIsFree());
      checked.Notify();
    }
    TC_RETURN_IF_ERROR(run.Wait());
    return ExpectSample(comm, sum.result(), 3);
  }));
}

// PyTorch's allocator gives memory for its current stream, and reuses it there
// as soon as it is dropped.
TEST_F(SideStream, MemoryOfTheCallersStreamIsHeldUntilTheWorkEnds) {
  Pool pool = cuda_->CreatePool({}).value();
  NcclOptions options;
  options.allocate =
      [&](int gpu, int64_t bytes,
          void* stream) -> absl::StatusOr<std::shared_ptr<void>> {
    EXPECT_EQ(stream, nullptr);
    TC_ASSIGN_OR_RETURN(std::byte * memory,
                        cuda_->Allocate(pool, bytes, nullptr));
    return std::shared_ptr<std::byte>(memory,
                                      [cuda = cuda_, gpu](std::byte* dead) {
                                        const GpuScope scope(*cuda, gpu);
                                        cuda->Free(dead, nullptr);
                                      });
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
  cuda_->DestroyPool(pool);
}

}  // namespace
}  // namespace treecomm::internal::gpu
