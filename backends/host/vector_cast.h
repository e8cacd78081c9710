// The SIMD loops of casts, for the best instruction set of this CPU.

#ifndef TREECOMM_BACKENDS_HOST_VECTOR_CAST_H_
#define TREECOMM_BACKENDS_HOST_VECTOR_CAST_H_

#include <cstddef>
#include <cstdint>

#include "treecomm/core/tensor/dtype.h"

namespace treecomm::internal {

// Casts `count` adjacent elements, which are aligned to their size.
using CastLoop = void (*)(const std::byte* src, std::byte* dst, int64_t count);

CastLoop GetCastLoop(DType from, DType to);

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_VECTOR_CAST_H_
