// Device memory and pinned host memory. Both pools are thread-safe, and live
// for as long as a buffer of theirs does.

#ifndef TREECOMM_BACKENDS_NCCL_POOLS_H_
#define TREECOMM_BACKENDS_NCCL_POOLS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gpu {

// Dropping a buffer only notes it down, because that may happen on any thread
// and during a capture. It is freed, in stream order, at the next allocation.
class DevicePool : public std::enable_shared_from_this<DevicePool> {
 public:
  // Takes over `pool`.
  DevicePool(std::shared_ptr<CudaApi> cuda, int gpu, Pool pool);
  ~DevicePool();

  // These need the GPU current, and `stream` to follow all that uses the pool.
  absl::StatusOr<Buffer> Allocate(int64_t bytes, Stream stream);
  void FreeDropped(Stream stream);
  // Gives back at least what was freed before the host last synchronized.
  void Trim() { cuda_->TrimPool(pool_); }
  // From now on there is no stream, so dropping a buffer waits for the GPU.
  void Orphan(Stream stream);

 private:
  void Drop(std::byte* memory);

  const std::shared_ptr<CudaApi> cuda_;
  const int gpu_;
  Pool pool_;

  absl::Mutex mutex_;
  std::vector<std::byte*> dropped_ ABSL_GUARDED_BY(mutex_);
  bool orphaned_ ABSL_GUARDED_BY(mutex_) = false;
};

// Keeps its blocks, because freeing pinned memory waits for the GPU. A buffer
// must be held until the work that uses it is done.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  PinnedPool(std::shared_ptr<CudaApi> cuda, int gpu);
  ~PinnedPool() { Trim(); }

  // Needs the GPU current.
  absl::StatusOr<Buffer> Allocate(int64_t bytes);
  void Trim();

 private:
  // By the logarithm of their size.
  using Blocks = std::array<std::vector<std::byte*>, 64>;

  const std::shared_ptr<CudaApi> cuda_;
  const int gpu_;

  absl::Mutex mutex_;
  Blocks idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_POOLS_H_
