// A run of indices along one dim.

#ifndef TREECOMM_CORE_LAYOUT_INTERVAL_H_
#define TREECOMM_CORE_LAYOUT_INTERVAL_H_

#include <algorithm>
#include <cstdint>

namespace treecomm {

struct Interval {
  friend bool operator==(Interval, Interval) = default;

  int64_t start = 0;
  int64_t size = 0;
};

namespace internal {

// Part `index` of `length`, where the first parts get one more than the rest.
constexpr Interval BalancedPart(int64_t length, int64_t parts, int64_t index) {
  const int64_t extra = length % parts;
  return {length / parts * index + std::min(index, extra),
          length / parts + (index < extra ? 1 : 0)};
}

// Part `index` of `length`, in chunks of ceil(length / parts).
constexpr Interval ChunkPart(int64_t length, int64_t parts, int64_t index) {
  const int64_t chunk = (length + parts - 1) / parts;
  const int64_t start = std::min(chunk * index, length);
  return {start, std::min(chunk, length - start)};
}

}  // namespace internal

}  // namespace treecomm

#endif  // TREECOMM_CORE_LAYOUT_INTERVAL_H_
