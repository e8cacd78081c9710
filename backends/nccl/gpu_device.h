// The Device on CUDA: each batch is one launch on the caller's stream.

#ifndef TREECOMM_BACKENDS_NCCL_GPU_DEVICE_H_
#define TREECOMM_BACKENDS_NCCL_GPU_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/kernels/table_builder.h"
#include "treecomm/backends/nccl/options.h"
#include "treecomm/backends/nccl/pools.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/backends/nccl/work_queue.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/worker.h"

namespace treecomm::internal::gpu {

class GpuDevice final : public Device {
 public:
  // `peers` are the other GPUs that have ranks in this process.
  static absl::StatusOr<std::shared_ptr<GpuDevice>> Create(
      const Vendor& vendor, int gpu, const NcclOptions& options = {},
      absl::Span<const int> peers = {});
  ~GpuDevice() override;

  Location location() const override { return Location::Cuda(gpu()); }
  bool can_cast() const override { return true; }
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  void ReleaseUnusedMemory() override;

  absl::Status Run(const CopyBatch& batch) override;
  absl::Status Run(const ReduceBatch& batch) override;
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch& batch) override;
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch& batch) override;

  absl::Status Upload(const CopyBatch& batch, std::byte* block,
                      int64_t bytes) override;
  absl::Status Download(const std::byte* src, std::byte* host_dst,
                        int64_t bytes) override;
  void Retain(std::shared_ptr<const void> memory) override;

  void BeginRange(std::string_view name) override;
  void EndRange() override;

  // For the transports on this device.
  std::unique_ptr<Worker> CreateWorker() const;

  const Vendor& vendor() const { return vendor_; }
  int gpu() const { return queue_->gpu(); }
  int max_ctas() const { return max_ctas_; }
  bool one_dtype_per_block() const { return one_dtype_per_block_; }
  WorkQueue& queue() const { return *queue_; }

  // Must be held, or retained, until the work that uses it is done.
  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes);
  absl::Status Memcpy(std::byte* dst, const std::byte* src, int64_t bytes,
                      Direction direction);

 private:
  GpuDevice(const Vendor& vendor, int gpu, const NcclOptions& options,
            bool has_peers);

  absl::StatusOr<Buffer> AllocateOnce(int64_t bytes);
  absl::StatusOr<Buffer> AllocateFromCaller(int64_t bytes);
  // Puts the table in device memory if it needs that, and returns the memory.
  absl::StatusOr<Buffer> Place(Table& table);
  absl::Status RunTable(absl::StatusOr<Table> table);
  absl::StatusOr<std::unique_ptr<PreparedBatch>> PrepareTable(
      absl::StatusOr<Table> table);

  const Vendor vendor_;
  const decltype(NcclOptions::allocate) allocate_;
  const int max_ctas_;
  const bool one_dtype_per_block_;
  const bool has_peers_;
  const std::shared_ptr<WorkQueue> queue_;
  const std::shared_ptr<PinnedPool> pinned_;
  std::shared_ptr<DevicePool> pool_;  // Null with the caller's allocator.
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_GPU_DEVICE_H_
