// The body of the kernel that runs a batch of strided copies.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_COPY_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_COPY_H_

#include <cstddef>
#include <cstdint>

#include "treecomm/backends/nccl/kernels/block.h"
#include "treecomm/backends/nccl/kernels/cast.h"
#include "treecomm/backends/nccl/kernels/table.h"

namespace treecomm::internal::gpu {

// Neighbouring threads take neighbouring words, and each thread issues all its
// loads before its first store.
template <int Unit, typename Block, typename Where>
TC_KERNEL void CopyWords(Block& block, const CopyTask& task, uint32_t tile,
                         Where where) {
  const uint32_t begin = tile * kTileUnits<Unit>;
  const uint32_t full = begin + kTileUnits<Unit>;
  const uint32_t end = full < task.units ? full : task.units;
  block.Threads([&](uint32_t thread) {
    TC_NO_UNROLL
    for (uint32_t i = begin + thread; i < end; i += kUnroll * kThreads) {
      Word<Unit> words[kUnroll] = {};
      int64_t targets[kUnroll] = {};
      TC_UNROLL
      for (uint32_t k = 0; k < kUnroll; ++k) {
        if (i + k * kThreads < end) {
          const Offsets offsets = where(i + k * kThreads);
          words[k] = block.template Load<Word<Unit>>(task.src + offsets.src);
          targets[k] = offsets.dst;
        }
      }
      TC_UNROLL
      for (uint32_t k = 0; k < kUnroll; ++k) {
        if (i + k * kThreads < end)
          block.Store(task.dst + targets[k], words[k]);
      }
    }
  });
}

template <typename Block>
TC_KERNEL void CopyLooseBytes(Block& block, const CopyTask& task) {
  block.Threads([&](uint32_t thread) {
    if (thread >= uint32_t{task.head} + task.tail) return;
    int64_t offset = int64_t{thread} - task.head;
    if (offset >= 0) offset += int64_t{task.units} * task.unit;
    block.Store(task.dst + offset,
                block.template Load<uint8_t>(task.src + offset));
  });
}

// Reads along the source's fast dim and writes along the destination's, so that
// both are coalesced.
template <int Unit, typename Block>
TC_KERNEL void TransposeTile(Block& block, const CopyTask& task,
                             const TableDim* dims, uint32_t tile) {
  constexpr uint32_t kEdge = kTransposeEdge<Unit>;
  // The padding spreads a column over all banks.
  constexpr uint32_t kPitch = kEdge + (Unit < 4 ? 4 / Unit : 1);
  static_assert(size_t{kEdge} * kPitch * Unit <= kSharedBytes);
  auto* square = reinterpret_cast<Word<Unit>*>(block.shared());

  const TableDim x = dims[0];
  const TableDim y = dims[1];
  const uint32_t tiles_x = (x.size + kEdge - 1) / kEdge;
  const uint32_t tiles_y = (y.size + kEdge - 1) / kEdge;
  const uint32_t x0 = tile % tiles_x * kEdge;
  const uint32_t y0 = tile / tiles_x % tiles_y * kEdge;
  const Offsets outer =
      Locate(dims + 2, task.num_dims - 2, tile / tiles_x / tiles_y);
  const std::byte* src =
      task.src + (outer.src + x0 * x.src_stride + y0 * y.src_stride);
  std::byte* dst =
      task.dst + (outer.dst + x0 * x.dst_stride + y0 * y.dst_stride);

  block.Threads(
      [&](uint32_t thread) {
        const uint32_t j = thread % kEdge;
        TC_UNROLL
        for (uint32_t row = 0; row < kEdge; row += kThreads / kEdge) {
          const uint32_t i = row + thread / kEdge;
          if (x0 + i >= x.size || y0 + j >= y.size) continue;
          square[i * kPitch + j] = block.template Load<Word<Unit>>(
              src + (i * x.src_stride + j * y.src_stride));
        }
      },
      [&](uint32_t thread) {
        const uint32_t i = thread % kEdge;
        TC_UNROLL
        for (uint32_t row = 0; row < kEdge; row += kThreads / kEdge) {
          const uint32_t j = row + thread / kEdge;
          if (x0 + i >= x.size || y0 + j >= y.size) continue;
          block.Store(dst + (i * x.dst_stride + j * y.dst_stride),
                      square[i * kPitch + j]);
        }
      });
}

template <int Unit, typename Block>
TC_KERNEL void CopyTileOf(Block& block, const CopyTask& task,
                          const TableDim* dims, uint32_t tile) {
  if (task.form == CopyTask::Form::kPlain) {
    CopyWords<Unit>(block, task, tile, [](uint32_t i) {
      return Offsets{int64_t{i} * Unit, int64_t{i} * Unit};
    });
  } else if (task.form == CopyTask::Form::kStrided) {
    CopyWords<Unit>(block, task, tile,
                    [&](uint32_t i) { return Locate(dims, task.num_dims, i); });
  } else if constexpr (Unit <= kWidestTransposed) {
    TransposeTile<Unit>(block, task, dims, tile);
  }
}

template <typename Block>
TC_KERNEL void CopyTile(Block& block, const KernelArgs& args,
                        const std::byte* table, uint32_t number) {
  const auto tile = FindTile<CopyTask, TableDim>(args, table, number);
  const CopyTask task = *tile.task;
  const TableDim* dims = tile.extras + task.first_dim;
  if (task.form >= CopyTask::Form::kCast) {
    CastTile(block, task, dims, tile.index);
  } else if (task.unit == 16) {
    CopyTileOf<16>(block, task, dims, tile.index);
  } else if (task.unit == 8) {
    CopyTileOf<8>(block, task, dims, tile.index);
  } else if (task.unit == 4) {
    CopyTileOf<4>(block, task, dims, tile.index);
  } else if (task.unit == 2) {
    CopyTileOf<2>(block, task, dims, tile.index);
  } else {
    CopyTileOf<1>(block, task, dims, tile.index);
  }
  if (tile.index == 0 && task.head + task.tail > 0) CopyLooseBytes(block, task);
}

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_COPY_H_
