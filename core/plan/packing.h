// The order in which pieces share a message, and tensors a block of memory.
//
// Small ones come first, by falling alignment of their size, so each is aligned
// to its elements with no padding. Large ones follow. A result's blocks have
// the order of the messages that fill them, so they land in place.

#ifndef TREECOMM_CORE_PLAN_PACKING_H_
#define TREECOMM_CORE_PLAN_PACKING_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "treecomm/core/backend/transport.h"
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

// Where a result's tensors, taken in the order of packing, start a new block of
// memory. A block lives as long as any of its tensors, so this bounds what one
// that is kept holds on to. A pool may give up to twice what is asked of it.
class BlockCutter {
 public:
  static constexpr int64_t kMostShared = int64_t{512} << 10;
  static constexpr int64_t kMostWithScalar = int64_t{64} << 10;
  static constexpr int64_t kLargestScalar = 16;

  // For the next tensor that has elements. False for the first.
  bool StartsBlock(int64_t bytes) {
    const bool is_scalar = bytes <= kLargestScalar;
    const int64_t most =
        is_scalar || has_scalar_ ? kMostWithScalar : kMostShared;
    const bool starts = used_ > 0 && used_ + bytes > most;
    if (starts) *this = {};
    used_ += bytes;
    has_scalar_ |= is_scalar;
    return starts;
  }

 private:
  int64_t used_ = 0;
  bool has_scalar_ = false;
};

// Whether a message should end with the block that it fills, to land in place.
constexpr bool MessagesEndWithBlocks(const TransportTraits& traits) {
  return !traits.takes_scattered && !traits.wants_few_transfers;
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

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_PACKING_H_
