// Runs a kernel's body on the host, for every block and thread, and checks each
// of its accesses for its bounds and its alignment.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_HOST_LAUNCH_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_HOST_LAUNCH_H_

#include <cstdint>

#include "absl/status/status.h"
#include "treecomm/backends/nccl/kernels/table.h"
#include "treecomm/backends/nccl/stand_in/memory.h"

namespace treecomm::internal::gpu {

// `order` decides the order of the blocks, and of their threads.
absl::Status LaunchOnHost(Memory& memory, const Actor& actor, Kernel kernel,
                          const KernelArgs& args, uint64_t order);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_HOST_LAUNCH_H_
