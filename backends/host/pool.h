// A cache of host memory, so that results land in pages that are already warm.

#ifndef TREECOMM_BACKENDS_HOST_POOL_H_
#define TREECOMM_BACKENDS_HOST_POOL_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/backend/device.h"

namespace treecomm::internal {

// Thread-safe. Buffers may outlive the pool, and be dropped on any thread.
class HostPool {
 public:
  explicit HostPool(int64_t max_idle_bytes);
  ~HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;

  absl::StatusOr<Buffer> Allocate(int64_t bytes);
  void ReleaseUnusedMemory();
  HostMemoryStats stats() const;

  class State;

 private:
  State* state_;  // Deletes itself after this pool and the last of its buffers.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_POOL_H_
