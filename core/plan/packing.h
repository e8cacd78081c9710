// The order in which pieces share a message, and tensors a block of memory.
//
// Small ones come first, by falling alignment of their size, so each is aligned
// to its elements with no padding. Large ones follow. A result's block has the
// order of the messages that fill it, so they land in place.

#ifndef TREECOMM_CORE_PLAN_PACKING_H_
#define TREECOMM_CORE_PLAN_PACKING_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "treecomm/core/base/bytes.h"

namespace treecomm::internal {

// The largest element, and the widest access of a GPU.
inline constexpr int64_t kPackAlignment = 16;
inline constexpr int64_t kLargeAlignment = 256;

// A `direct_bytes` under which everything is small.
inline constexpr int64_t kPackEverything = std::numeric_limits<int64_t>::max();

inline constexpr int kLargeClass = 5;
inline constexpr int kNumPackClasses = 6;

// Pieces go in the order of their class.
inline int PackClass(int64_t bytes, int64_t direct_bytes) {
  if (bytes >= direct_bytes) return kLargeClass;
  return 4 - std::countr_zero(static_cast<uint64_t>(bytes | kPackAlignment));
}

// Count every size, call Finish, and then Place the same sizes in that order.
class BlockLayout {
 public:
  explicit BlockLayout(int64_t direct_bytes = kPackEverything)
      : direct_bytes_(direct_bytes) {}

  void Count(int64_t bytes) { Place(bytes); }

  // Returns the size of the block.
  int64_t Finish() {
    int64_t end = 0;
    for (int c = 0; c < kNumPackClasses; ++c) {
      const int64_t size = next_[c];
      if (c == kLargeClass && size > 0) end = AlignUp(end, kLargeAlignment);
      next_[c] = end;
      end += size;
    }
    return end;
  }

  // Returns the offset.
  int64_t Place(int64_t bytes) {
    const int c = PackClass(bytes, direct_bytes_);
    const int64_t offset = next_[c];
    next_[c] += c == kLargeClass ? AlignUp(bytes, kLargeAlignment) : bytes;
    return offset;
  }

 private:
  int64_t direct_bytes_;
  int64_t next_[kNumPackClasses] = {};
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_PACKING_H_
