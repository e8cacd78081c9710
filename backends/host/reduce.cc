#include <cstring>

#include "treecomm/backends/host/element.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/backends/host/vector_reduce.h"
#include "treecomm/core/base/float_mode.h"

namespace treecomm::internal {
namespace {

void ReduceOneByOne(const Reduction& reduction, const ReduceSource* sources,
                    int64_t begin) {
  VisitReducer(reduction, [&](auto reducer) {
    for (int64_t i = begin; i < reduction.count; ++i) {
      ReduceElement<decltype(reducer)>(reduction, sources, i);
    }
  });
}

constexpr uint32_t kMaxPaddedSources = 16;
constexpr int64_t kMinPaddedElements = 5;

// Runs the elements from `begin` on, less than a step, as one padded step.
void ReducePadded(const VectorLoop& loop, const Reduction& reduction,
                  const ReduceSource* sources, int64_t begin) {
  const int64_t count = reduction.count - begin;
  const int64_t in_size = DTypeSize(reduction.dtype);
  const int64_t out_size = DTypeSize(reduction.result);
  alignas(64) std::byte rows[kMaxPaddedSources][kMaxStepBytes];
  alignas(64) std::byte result[kMaxStepBytes];
  ReduceSource padded[kMaxPaddedSources];
  for (uint32_t s = 0; s < reduction.num_sources; ++s) {
    // In halves, which compilers store directly and not with a string op.
    std::memset(rows[s], 0, kMaxStepBytes / 2);
    std::memset(rows[s] + kMaxStepBytes / 2, 0, kMaxStepBytes / 2);
    std::memcpy(rows[s], sources[s].data + begin * in_size, count * in_size);
    padded[s] = {rows[s], sources[s].weight};
  }
  Reduction one_step = reduction;
  one_step.dst = result;
  one_step.count = loop.step;
  loop.run(one_step, padded);
  std::memcpy(reduction.dst + begin * out_size, result, count * out_size);
}

void Reduce(const VectorLoop& loop, const Reduction& reduction,
            const ReduceSource* sources) {
  if (loop.run == nullptr || reduction.num_sources == 0 ||
      reduction.converts()) {
    return ReduceOneByOne(reduction, sources, 0);
  }
  const int64_t rest = reduction.count & (loop.step - 1);
  if (rest == 0) return loop.run(reduction, sources);
  Reduction whole_steps = reduction;
  whole_steps.count -= rest;
  if (whole_steps.count > 0) loop.run(whole_steps, sources);
  if (rest >= kMinPaddedElements &&
      reduction.num_sources <= kMaxPaddedSources) {
    ReducePadded(loop, reduction, sources, whole_steps.count);
  } else {
    ReduceOneByOne(reduction, sources, whole_steps.count);
  }
}

}  // namespace

void RunOnHost(const ReduceBatch& batch) {
  const DefaultFloatMode mode;
  const VectorLoops& loops = GetVectorLoops();
  for (const Reduction& reduction : batch.reductions()) {
    Reduce(loops[static_cast<int>(reduction.dtype)]
                [static_cast<int>(reduction.op)],
           reduction, batch.sources(reduction).data());
  }
}

}  // namespace treecomm::internal
