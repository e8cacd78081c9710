// The body of the kernel that runs a batch of reductions of mixed dtypes. The
// arithmetic is the host device's, so both give the same bits.

#ifndef TREECOMM_BACKENDS_NCCL_KERNELS_REDUCE_H_
#define TREECOMM_BACKENDS_NCCL_KERNELS_REDUCE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "treecomm/backends/host/element.h"
#include "treecomm/backends/nccl/kernels/block.h"
#include "treecomm/backends/nccl/kernels/table.h"
#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal::gpu {

// Reduces the N elements from `index` on, with one access per source.
template <typename R, int N, typename Block>
TC_KERNEL void ReducePack(Block& block, const Reduction& reduction,
                          const ReduceSource* sources, int64_t index) {
  using In = Pack<typename R::In, N>;
  using Out = Pack<typename R::Out, N>;
  typename R::Accumulator totals[N];
  TC_UNROLL
  for (int k = 0; k < N; ++k) totals[k] = R::Identity();

  const auto load = [&](uint32_t s) {
    return s < reduction.num_sources
               ? block.template Load<Word<sizeof(In)>>(
                     sources[s].data + index * sizeof(typename R::In))
               : Word<sizeof(In)>();
  };
  // The next source is asked for before this one is used. With one load in
  // flight for each thread, a GPU would wait for its memory.
  auto next = load(0);
  TC_NO_UNROLL
  for (uint32_t s = 0; s < reduction.num_sources; ++s) {
    const auto word = next;
    next = load(s + 1);
    const double weight = sources[s].weight;
    In in;
    memcpy(static_cast<void*>(&in), &word, sizeof(in));
    TC_UNROLL
    for (int k = 0; k < N; ++k) {
      const auto term = R::Term(in.elements[k], weight);
      totals[k] = s == 0 ? term : R::Combine(totals[k], term);
    }
  }

  Out out;
  TC_UNROLL
  for (int k = 0; k < N; ++k) {
    out.elements[k] = R::Finish(totals[k], reduction.divisor);
  }
  block.Store(reduction.dst + index * sizeof(typename R::Out),
              BitsAs<Word<sizeof(Out)>>(out));
}

template <typename R, typename Block>
TC_KERNEL void ReduceTileOf(Block& block, const ReduceTask& task,
                            const ReduceSource* sources, uint32_t tile) {
  constexpr size_t kIn = sizeof(typename R::In);
  constexpr size_t kOut = sizeof(typename R::Out);
  constexpr int kPack = kWidest / (kIn > kOut ? kIn : kOut);
  constexpr int64_t kTileElements = int64_t{kTilePacks} * kPack;
  const Reduction& reduction = task.reduction;
  const int64_t begin = tile * kTileElements;
  const int64_t left = reduction.count - begin;
  const auto count =
      static_cast<uint32_t>(left < kTileElements ? left : kTileElements);
  const uint32_t in_packs = task.packed ? count / kPack * kPack : 0;
  block.Threads([&](uint32_t thread) {
    TC_NO_UNROLL
    for (uint32_t i = thread * kPack; i < in_packs; i += kThreads * kPack) {
      ReducePack<R, kPack>(block, reduction, sources, begin + i);
    }
    TC_NO_UNROLL
    for (uint32_t i = in_packs + thread; i < count; i += kThreads) {
      ReducePack<R, 1>(block, reduction, sources, begin + i);
    }
  });
}

template <typename Block>
TC_KERNEL void ReduceTile(Block& block, const KernelArgs& args,
                          const std::byte* table, uint32_t number) {
  const auto tile = FindTile<ReduceTask, ReduceSource>(args, table, number);
  const ReduceTask task = *tile.task;
  const ReduceSource* sources = tile.extras + task.reduction.first_source;
  VisitReducer(task.reduction, [&](auto reducer) {
    ReduceTileOf<decltype(reducer)>(block, task, sources, tile.index);
  });
}

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_KERNELS_REDUCE_H_
