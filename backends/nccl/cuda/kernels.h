// The kernels as nvcc compiled them.

#ifndef TREECOMM_BACKENDS_NCCL_CUDA_KERNELS_H_
#define TREECOMM_BACKENDS_NCCL_CUDA_KERNELS_H_

#include "treecomm/backends/nccl/kernels/table.h"

namespace treecomm::internal::gpu {

// For cudaLaunchKernel. Its one parameter is a KernelArgs.
const void* KernelFunction(Kernel kernel);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_CUDA_KERNELS_H_
