// Runs batches on host memory, on the calling thread. Thread-safe.

#ifndef TREECOMM_BACKENDS_HOST_KERNELS_H_
#define TREECOMM_BACKENDS_HOST_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal {

void RunOnHost(const CopyBatch& batch);
void RunOnHost(const ReduceBatch& batch);

// Two parts of running a CopyBatch: all its casts, and one strided copy.
void RunCastsOnHost(const CopyBatch& batch);
void CopyOnHost(const std::byte* src, std::byte* dst, int64_t run_bytes,
                absl::Span<const CopyDim> dims);

// A memcpy of at least 64 bytes that writes past the caches, where it is known
// to be able to.
#ifdef __x86_64__
inline constexpr bool kHostCanStream = true;
#else
inline constexpr bool kHostCanStream = false;
#endif
void StreamOnHost(const std::byte* src, std::byte* dst, int64_t bytes);

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_KERNELS_H_
