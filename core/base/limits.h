// The largest inputs that treecomm accepts. A tree past one of these is a
// ResourceExhausted error on every rank.

#ifndef TREECOMM_CORE_BASE_LIMITS_H_
#define TREECOMM_CORE_BASE_LIMITS_H_

#include <cstdint>

namespace treecomm {

// Dims of one tensor.
inline constexpr int kMaxDims = 64;
// Dicts, lists and tuples around a leaf.
inline constexpr int kMaxDepth = 128;
inline constexpr int64_t kMaxLeaves = 1'000'000;
// Leaves and containers together.
inline constexpr int64_t kMaxNodes = 4'000'000;
// Keys, shapes and plain values that travel in one call.
inline constexpr int64_t kMaxMetadataBytes = int64_t{256} << 20;
// Elements of one tensor, and of one tree. Sums over ranks then fit an int64.
inline constexpr int64_t kMaxPayloadBytes = int64_t{1} << 46;

}  // namespace treecomm

#endif  // TREECOMM_CORE_BASE_LIMITS_H_
