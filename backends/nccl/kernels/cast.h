// The part of the copy kernel that converts elements. The arithmetic is the
// host device's, so both give the same bits.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_CAST_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_CAST_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "treecomm/backends/nccl/kernels/block.h"
#include "treecomm/backends/nccl/kernels/table.h"
#include "treecomm/core/tensor/formats.h"

namespace treecomm::internal::gpu {

// N elements of a format, as the words that access them.
template <typename Format, int N, bool Aligned>
struct CastWords {
  static constexpr int kBytes = N * sizeof(typename Format::Stored);
  static constexpr int kWidth = !Aligned           ? 1
                                : kBytes < kWidest ? kBytes
                                                   : kWidest;
  static constexpr int kCount = kBytes / kWidth;

  Word<kWidth> words[kCount];
};

// Every cast goes through f32, so the two dtypes are chosen apart: twelve
// branches for thirty pairs. All threads take the same ones.
template <int N, bool Aligned, typename Block>
TC_KERNEL void CastElements(Block& block, const CopyTask& task,
                            const std::byte* src, std::byte* dst) {
  float values[N] = {};
  VisitFloat(task.from, [&](auto format) {
    using Format = decltype(format);
    using Words = CastWords<Format, N, Aligned>;
    Words in;
    TC_UNROLL
    for (int w = 0; w < Words::kCount; ++w) {
      in.words[w] = block.template Load<Word<Words::kWidth>>(
          src + ptrdiff_t{w} * Words::kWidth);
    }
    const auto pack = BitsAs<Pack<typename Format::Stored, N>>(in);
    TC_UNROLL
    for (int k = 0; k < N; ++k) {
      values[k] = static_cast<float>(Format::Load(pack.elements[k]));
    }
  });
  VisitFloat(task.to, [&](auto format) {
    using Format = decltype(format);
    using Words = CastWords<Format, N, Aligned>;
    Pack<typename Format::Stored, N> pack;
    TC_UNROLL
    for (int k = 0; k < N; ++k) {
      pack.elements[k] = CastFromFloat<Format>(values[k]);
    }
    const auto out = BitsAs<Words>(pack);
    TC_UNROLL
    for (int w = 0; w < Words::kCount; ++w) {
      block.Store(dst + ptrdiff_t{w} * Words::kWidth, out.words[w]);
    }
  });
}

template <typename Block>
TC_KERNEL void CastTile(Block& block, const CopyTask& task,
                        const TableDim* dims, uint32_t tile) {
  const uint32_t begin = tile * kTileCasts;
  const uint32_t full = begin + kTileCasts;
  const uint32_t end = full < task.units ? full : task.units;
  block.Threads([&](uint32_t thread) {
    TC_NO_UNROLL
    for (uint32_t i = begin + thread; i < end; i += kThreads) {
      const Offsets offsets = Locate(dims, task.num_dims, i);
      const std::byte* const src = task.src + offsets.src;
      std::byte* const dst = task.dst + offsets.dst;
      if (task.unit == kCastPack) {
        CastElements<kCastPack, true>(block, task, src, dst);
      } else if (task.form == CopyTask::Form::kCast) {
        CastElements<1, true>(block, task, src, dst);
      } else {
        CastElements<1, false>(block, task, src, dst);
      }
    }
  });
}

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_CAST_H_
