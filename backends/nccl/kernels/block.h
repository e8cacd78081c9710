// What the kernel bodies are written against. nvcc compiles them for a GPU, and
// the host compiler for the stand-in. Each supplies a Block with:
//
//   template <typename W> W Load(const std::byte* address);
//   template <typename W> void Store(std::byte* address, W word);
//   void Threads(F f);        // f(thread) for each of kThreads
//   void Threads(F f, G g);   // the same, then a barrier, then g(thread)
//   std::byte* shared();      // kSharedBytes
//
// Code outside Threads is the same for all threads of a block.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_BLOCK_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "treecomm/backends/nccl/kernels/table.h"

#ifdef __CUDACC__
#define TC_KERNEL __device__ __forceinline__
#define TC_UNROLL _Pragma("unroll")
#define TC_NO_UNROLL _Pragma("unroll 1")
#else
#define TC_KERNEL inline
#define TC_UNROLL
#define TC_NO_UNROLL
#endif

namespace treecomm::internal::gpu {

struct alignas(kWidest) WideWord {
  uint32_t x, y, z, w;
};

// The type of an access of `Bytes` bytes, which must be aligned to as many.
template <size_t Bytes>
using Word = std::conditional_t<
    Bytes <= 2, std::conditional_t<Bytes == 1, uint8_t, uint16_t>,
    std::conditional_t<Bytes == 4, uint32_t,
                       std::conditional_t<Bytes == 8, uint64_t, WideWord>>>;

template <typename T, int N>
struct Pack {
  T elements[N];
};

struct Offsets {
  int64_t src;
  int64_t dst;
};

// `index` is below 2^31.
TC_KERNEL Offsets Locate(const TableDim* dims, uint32_t num_dims,
                         uint32_t index) {
  Offsets offsets = {0, 0};
  TC_NO_UNROLL
  for (uint32_t d = 0; d < num_dims; ++d) {
    const TableDim& dim = dims[d];
    const auto high = static_cast<uint32_t>(uint64_t{index} * dim.magic >> 32);
    const uint32_t outer = (high + index) >> dim.shift;
    const int64_t step = index - outer * dim.size;
    offsets.src += step * dim.src_stride;
    offsets.dst += step * dim.dst_stride;
    index = outer;
  }
  return offsets;
}

template <typename Task, typename Extra>
struct Tile {
  const Task* task;
  const Extra* extras;  // Of the whole table.
  uint32_t index;       // Within the task.
};

template <typename Task, typename Extra>
TC_KERNEL Tile<Task, Extra> FindTile(const KernelArgs& args,
                                     const std::byte* table, uint32_t tile) {
  const auto* first_tiles = reinterpret_cast<const uint32_t*>(table);
  uint32_t low = 0;
  for (uint32_t high = args.num_tasks; high - low > 1;) {
    const uint32_t middle = (low + high) / 2;
    if (first_tiles[middle] <= tile) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return {reinterpret_cast<const Task*>(table + args.tasks_offset) + low,
          reinterpret_cast<const Extra*>(table + args.extras_offset),
          tile - first_tiles[low]};
}

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_BLOCK_H_
