// treecomm's own communicator is nonblocking, so NCCL starts a thread for each
// of its groups. A baseline on that would hide the cost.

#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "treecomm/backends/nccl/gpu_device.h"
#include "treecomm/bench/harness/flat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::bench {
namespace {

namespace gpu = internal::gpu;

class BlockingNccl {
 public:
  explicit BlockingNccl(gpu::GpuDevice& device)
      : device_(device), nccl_(*device.vendor().nccl) {}
  BlockingNccl(const BlockingNccl&) = delete;
  BlockingNccl& operator=(const BlockingNccl&) = delete;

  ~BlockingNccl() {
    if (comm_ == nullptr) return;
    const Deadline deadline = Deadline::After(device_.vendor().close_patience);
    const auto in_time = [&] {
      return deadline.Passed() ? absl::DeadlineExceededError("")
                               : absl::OkStatus();
    };
    const bool finished = device_.queue().Await(in_time).ok() &&
                          nccl_.Finalize(comm_).ok() && AwaitReady().ok();
    finished ? nccl_.Destroy(comm_) : nccl_.Abort(comm_);
  }

  absl::Status Start(Communicator& comm) {
    gpu::UniqueId id = {};
    if (comm.rank() == 0) {
      TC_ASSIGN_OR_RETURN(id, nccl_.GetUniqueId());
    }
    const std::string own(reinterpret_cast<const char*>(id.data()), id.size());
    TC_ASSIGN_OR_RETURN(const Tree shared, Broadcast(comm, Bytes{own}));
    TC_ASSIGN_OR_RETURN(const Bytes bytes, shared.as<Bytes>());
    std::memcpy(id.data(), bytes.data.data(), id.size());
    TC_RETURN_IF_ERROR(
        nccl_.InitBlockingRank(id, comm.rank(), comm.size(), &comm_));
    return AwaitReady();
  }

  absl::Status Run(absl::Span<const Transfer> batch) {
    return device_.queue().Submit([&](gpu::Stream stream) {
      TC_RETURN_IF_ERROR(nccl_.GroupStart());
      absl::Status status;
      for (const Transfer& transfer : batch) {
        status.Update(nccl_.Post(transfer, comm_, stream));
      }
      status.Update(nccl_.GroupEnd());
      return status.ok() ? AwaitReady() : status;
    });
  }

 private:
  // NCCL is ready at once. Its stand-in is not.
  absl::Status AwaitReady() {
    for (bool ready = false; !ready;) {
      TC_ASSIGN_OR_RETURN(ready, nccl_.IsReady(comm_));
    }
    return absl::OkStatus();
  }

  gpu::GpuDevice& device_;
  gpu::NcclApi& nccl_;
  gpu::Comm comm_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Flat>> CreateNcclFlat(Communicator& comm) {
  const auto nccl = std::make_shared<BlockingNccl>(
      static_cast<gpu::GpuDevice&>(comm.device()));
  TC_RETURN_IF_ERROR(nccl->Start(comm));
  return CreateTransportFlat(comm, [nccl](std::vector<Transfer> batch) {
    // NCCL wants a destination on the root of a broadcast too.
    for (Transfer& transfer : batch) {
      if (transfer.kind == Transfer::Kind::kBroadcast &&
          transfer.src != nullptr)
        transfer.dst = const_cast<std::byte*>(transfer.src);
    }
    return [nccl, batch = std::move(batch)] { return nccl->Run(batch); };
  });
}

}  // namespace treecomm::bench
