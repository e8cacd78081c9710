// The SIMD loops of reductions, for the best instruction set of this CPU.

#ifndef TREECOMM_BACKENDS_HOST_VECTOR_REDUCE_H_
#define TREECOMM_BACKENDS_HOST_VECTOR_REDUCE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal {

// The most that one step of a loop reads from a source, or writes.
inline constexpr int kMaxStepBytes = 128;

struct VectorLoop {
  // Needs one source or more, and a count that is a multiple of `step`. Null if
  // this CPU has no suitable vectors.
  void (*run)(const Reduction& reduction, const ReduceSource* sources);
  int64_t step;  // In elements; a power of two.
};

// By dtype and op.
using VectorLoops =
    std::array<std::array<VectorLoop, kNumReduceOps>, kNumDTypes>;

const VectorLoops& GetVectorLoops();

// The Highway targets that the loops were compiled for, as a mask.
int64_t CompiledVectorTargets();

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_VECTOR_REDUCE_H_
