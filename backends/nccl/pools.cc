#include "treecomm/backends/nccl/pools.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {

DevicePool::DevicePool(std::shared_ptr<CudaApi> cuda, int gpu, Pool pool)
    : cuda_(std::move(cuda)), gpu_(gpu), pool_(pool) {}

DevicePool::~DevicePool() { cuda_->DestroyPool(pool_); }

absl::StatusOr<Buffer> DevicePool::Allocate(int64_t bytes, Stream stream) {
  FreeDropped(stream);
  TC_ASSIGN_OR_RETURN(std::byte * memory,
                      cuda_->Allocate(pool_, bytes, stream));
  return Buffer(memory,
                [self = shared_from_this()](std::byte* dropped) mutable {
                  std::exchange(self, nullptr)->Drop(dropped);
                });
}

void DevicePool::Orphan(Stream stream) {
  {
    const MutexLock lock(mutex_);
    orphaned_ = true;
  }
  FreeDropped(stream);
  Trim();
}

void DevicePool::FreeDropped(Stream stream) {
  const MutexLock lock(mutex_);
  for (std::byte* memory : dropped_) cuda_->Free(memory, stream);
  dropped_.clear();
}

void DevicePool::Drop(std::byte* memory) {
  {
    const MutexLock lock(mutex_);
    if (!orphaned_) return dropped_.push_back(memory);
  }
  const GpuScope scope(*cuda_, gpu_);
  cuda_->SynchronizeGpu();
  cuda_->Free(memory, nullptr);
}

PinnedPool::PinnedPool(std::shared_ptr<CudaApi> cuda, int gpu)
    : cuda_(std::move(cuda)), gpu_(gpu) {}

absl::StatusOr<Buffer> PinnedPool::Allocate(int64_t bytes) {
  constexpr int64_t kSmallest = 4096;
  const auto log_size = static_cast<size_t>(
      std::bit_width(static_cast<uint64_t>(std::max(bytes, kSmallest) - 1)));
  std::byte* memory = nullptr;
  {
    const MutexLock lock(mutex_);
    if (std::vector<std::byte*>& idle = idle_[log_size]; !idle.empty()) {
      memory = idle.back();
      idle.pop_back();
    }
  }
  if (memory == nullptr) {
    TC_ASSIGN_OR_RETURN(memory, cuda_->AllocatePinned(int64_t{1} << log_size));
  }
  return Buffer(memory,
                [self = shared_from_this(), log_size](std::byte* block) {
                  const MutexLock lock(self->mutex_);
                  self->idle_[log_size].push_back(block);
                });
}

void PinnedPool::Trim() {
  Blocks blocks;
  {
    const MutexLock lock(mutex_);
    blocks.swap(idle_);
  }
  const GpuScope scope(*cuda_, gpu_);
  for (const std::vector<std::byte*>& of_one_size : blocks) {
    for (std::byte* block : of_one_size) cuda_->FreePinned(block);
  }
}

}  // namespace treecomm::internal::gpu
