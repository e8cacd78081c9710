// What the two kernels read: a table of tasks, each cut into tiles.
//
// A launch has one block per tile. A table holds the first tile of each task,
// then the tasks, then their dims or sources.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_H_

#include <cstddef>
#include <cstdint>

#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal::gpu {

enum class Kernel : uint8_t { kCopy, kReduce };

inline constexpr uint32_t kThreads = 256;
// The widest access, in bytes.
inline constexpr int kWidest = 16;
// The accesses that a thread keeps in flight.
inline constexpr uint32_t kUnroll = 4;
inline constexpr size_t kInlineTableBytes = 3072;

// A kernel's one argument. A small table travels in it, which spares a copy.
struct KernelArgs {
  const std::byte* table;  // In device memory, or null for `inline_table`.
  uint32_t table_bytes;
  uint32_t num_tiles;
  uint32_t num_tasks;
  uint32_t tasks_offset;
  uint32_t extras_offset;
  alignas(16) std::byte inline_table[kInlineTableBytes];
};

// A CopyDim, with what turns a division by `size` into a multiplication.
struct TableDim {
  int64_t src_stride;
  int64_t dst_stride;
  uint32_t size;
  uint32_t magic;
  uint32_t shift;
};

// Copies `units` words of `unit` bytes each.
struct CopyTask {
  enum class Form : uint8_t {
    // Adjacent words, with `head` loose bytes before them and `tail` after.
    kPlain,
    // A word for each index of the dims, which come innermost first.
    kStrided,
    // The same, where the first dim is adjacent in `dst` and the second in
    // `src`. Square tiles of the two go through shared memory.
    kTransposed,
    // As kStrided, but each index casts `unit` elements: kCastPack or one.
    kCast,
    // The same for single elements that are not aligned.
    kCastBytewise,
  };

  const std::byte* src;
  std::byte* dst;
  uint32_t units;
  uint32_t first_dim;
  uint8_t num_dims;
  uint8_t unit;
  Form form;
  uint8_t head;
  uint8_t tail;
  DType from;
  DType to;
};

inline constexpr int kCastPack = 4;
inline constexpr uint32_t kTileCasts = kThreads * kUnroll * 2;

template <int Unit>
inline constexpr uint32_t kTileUnits = 16384 / (Unit < 4 ? 4 : Unit);
template <int Unit>
inline constexpr uint32_t kTransposeEdge = Unit <= 2 ? 64 : 32;
inline constexpr int kWidestTransposed = 8;
inline constexpr size_t kSharedBytes = 8448;

struct ReduceTask {
  Reduction reduction;
  // Whether every address is aligned to a pack: as many elements as make the
  // wider of a source and the result fill the widest access.
  bool packed;
};

inline constexpr uint32_t kTilePacks = kThreads * kUnroll;

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_TABLE_H_
