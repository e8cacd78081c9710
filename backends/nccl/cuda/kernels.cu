#include "treecomm/backends/nccl/cuda/kernels.h"
#include "treecomm/backends/nccl/kernels/copy.h"
#include "treecomm/backends/nccl/kernels/reduce.h"

// On these, ptxas spills unless it knows that two blocks at once are enough.
#if __CUDA_ARCH__ < 800 || __CUDA_ARCH__ >= 1200
#define TC_LAUNCH_BOUNDS __launch_bounds__(kThreads, 2)
#else
#define TC_LAUNCH_BOUNDS __launch_bounds__(kThreads)
#endif

namespace treecomm::internal::gpu {
namespace {

struct GpuBlock {
  template <typename W>
  TC_KERNEL W Load(const std::byte* address) const {
    __builtin_assume(__isGlobal(address));
    return *reinterpret_cast<const W*>(address);
  }

  template <typename W>
  TC_KERNEL void Store(std::byte* address, W word) const {
    __builtin_assume(__isGlobal(address));
    *reinterpret_cast<W*>(address) = word;
  }

  template <typename F>
  TC_KERNEL void Threads(F f) const {
    f(threadIdx.x);
  }

  template <typename F, typename G>
  TC_KERNEL void Threads(F f, G g) const {
    f(threadIdx.x);
    __syncthreads();
    g(threadIdx.x);
  }

  TC_KERNEL std::byte* shared() const {
    __shared__ WideWord memory[kSharedBytes / sizeof(WideWord)];
    return reinterpret_cast<std::byte*>(memory);
  }
};

TC_KERNEL const std::byte* TableOf(const KernelArgs& args) {
  return args.table != nullptr ? args.table : args.inline_table;
}

__global__ void TC_LAUNCH_BOUNDS
TreecommCopy(const __grid_constant__ KernelArgs args) {
  GpuBlock block;
  CopyTile(block, args, TableOf(args), blockIdx.x);
}

__global__ void TC_LAUNCH_BOUNDS
TreecommReduce(const __grid_constant__ KernelArgs args) {
  GpuBlock block;
  ReduceTile(block, args, TableOf(args), blockIdx.x);
}

}  // namespace

const void* KernelFunction(Kernel kernel) {
  return reinterpret_cast<const void*>(
      kernel == Kernel::kCopy ? TreecommCopy : TreecommReduce);
}

}  // namespace treecomm::internal::gpu
