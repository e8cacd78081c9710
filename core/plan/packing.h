// The order in which pieces share a message, and tensors a block of memory.
//
// Small ones come first, by falling alignment of their size, so each is aligned
// to its elements with no padding. Large ones follow. A result's block has the
// order of the messages that fill it, so they land in place.

#ifndef TREECOMM_CORE_PLAN_PACKING_H_
#define TREECOMM_CORE_PLAN_PACKING_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/layout/interval.h"

namespace treecomm::internal {

// The largest element, and the widest access of a GPU.
inline constexpr int64_t kPackAlignment = 16;
inline constexpr int64_t kLargeAlignment = 256;

// A `direct_bytes` under which everything is small.
inline constexpr int64_t kPackEverything = std::numeric_limits<int64_t>::max();

inline constexpr int kLargeClass = 5;
inline constexpr int kNumPackClasses = 6;

inline size_t AlignmentLog2(int64_t bytes) {
  return std::countr_zero(static_cast<uint64_t>(bytes | kPackAlignment));
}

// Pieces are packed in rising order of this. Classes 0 to 4 are small pieces
// whose size is a multiple of 16, 8, 4, 2 and 1.
inline int PackClass(int64_t bytes, int64_t direct_bytes) {
  if (bytes >= direct_bytes) return kLargeClass;
  return kLargeClass - 1 - static_cast<int>(AlignmentLog2(bytes));
}

// Part `index` of `whole`, cut only at multiples of `unit` from its start.
inline Interval AlignedPart(Interval whole, int64_t parts, int64_t index,
                            int64_t unit) {
  const Interval units = BalancedPart(CeilDiv(whole.size, unit), parts, index);
  const int64_t start = std::min(units.start * unit, whole.size);
  return {whole.start + start, std::min(units.size * unit, whole.size - start)};
}

// Gives small pieces their offsets in one message. Count every size, call
// Finish, and then Place the same sizes in the same order.
class PackedLayout {
 public:
  void Count(int64_t bytes) { Place(bytes); }

  // Returns the size of the message.
  int64_t Finish() {
    int64_t end = 0;
    for (int i = kLargeClass; i-- > 0;) end += std::exchange(next_[i], end);
    return end;
  }

  // Returns the offset.
  int64_t Place(int64_t bytes) {
    int64_t& next = next_[AlignmentLog2(bytes)];
    return std::exchange(next, next + bytes);
  }

 private:
  int64_t next_[kLargeClass] = {};
};

// The same for a block that has large tensors too.
class BlockLayout {
 public:
  explicit BlockLayout(int64_t direct_bytes = kPackEverything)
      : direct_bytes_(direct_bytes) {}

  void Count(int64_t bytes) { Place(bytes); }

  // Returns the size of the block.
  int64_t Finish() {
    const int64_t end = small_.Finish();
    const int64_t large_bytes = next_large_;
    next_large_ = large_bytes > 0 ? AlignUp(end, kLargeAlignment) : end;
    return next_large_ + large_bytes;
  }

  // Returns the offset.
  int64_t Place(int64_t bytes) {
    if (bytes < direct_bytes_) return small_.Place(bytes);
    return std::exchange(next_large_,
                         next_large_ + AlignUp(bytes, kLargeAlignment));
  }

 private:
  int64_t direct_bytes_;
  PackedLayout small_;
  int64_t next_large_ = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_PACKING_H_
