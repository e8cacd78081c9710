// The Device for host memory: a pool, and copy and reduction kernels.
//
//   std::shared_ptr<Device> device = CreateHostDevice();
//   absl::StatusOr<Buffer> buffer = device->Allocate(1 << 20);
//
// Work runs on the calling thread, and is done when a call returns. Any thread
// may call. Buffers may outlive the device.

#ifndef TREECOMM_BACKENDS_HOST_HOST_DEVICE_H_
#define TREECOMM_BACKENDS_HOST_HOST_DEVICE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "treecomm/core/backend/device.h"

namespace treecomm {

struct HostDeviceOptions {
  // Freed memory is kept for later results, because writing to fresh pages is
  // several times slower. Past this much, what has been idle longest goes back
  // to the system.
  int64_t max_idle_bytes = int64_t{2} << 30;
};

std::shared_ptr<Device> CreateHostDevice(const HostDeviceOptions& options = {});

struct HostMemoryStats {
  // The sizes asked of Allocate, summed over the live buffers.
  int64_t bytes_in_use = 0;
  // The most that `bytes_in_use` has been since the device was made, or since
  // its last ReleaseUnusedMemory.
  int64_t peak_bytes_in_use = 0;
  // The capacity of the blocks that wait in the pool.
  int64_t idle_bytes = 0;
  // Calls of Allocate, and those of them that the pool could not serve.
  int64_t allocations = 0;
  int64_t system_allocations = 0;
};

// Nothing for a device that CreateHostDevice did not make.
std::optional<HostMemoryStats> GetHostMemoryStats(const Device& device);

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_HOST_HOST_DEVICE_H_
