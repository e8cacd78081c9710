// Orders the tensors of a reduction so that those with the same dtype, op and
// contributors are adjacent, in flat buffers and in the result. One kernel can
// then reduce a run of them, which is a "segment".

#ifndef TREECOMM_CORE_PLAN_REDUCE_LAYOUT_H_
#define TREECOMM_CORE_PLAN_REDUCE_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm::internal {

// A tree up to this size is gathered whole, and reduced by every rank.
inline constexpr int64_t kSmallReductionBytes = int64_t{64} << 10;

// Whether a backend's own sum is as accurate as treecomm's.
constexpr bool BackendMayAdd(DType dtype) {
  return IsInteger(dtype) || dtype == DType::kF32 || dtype == DType::kF64;
}

constexpr bool IsHalf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}

// Whether the backend can add that dtype, and the option lets it.
constexpr bool BackendAdds(DType dtype, Summation summation,
                           const TransportTraits& traits) {
  return summation != Summation::kDeterministic &&
         (traits.summable_dtypes >> static_cast<int>(dtype) & 1) != 0 &&
         (BackendMayAdd(dtype) ||
          (IsHalf(dtype) && summation == Summation::kFastHalves));
}

struct ReduceTensor {
  DType dtype;
  ReduceOp op;
  int64_t count;
  uint32_t team;  // Indexes ReduceLayout::teams.
};

struct ReduceLayout {
  // Small tensors that are reduced alike, or one large tensor.
  struct Segment {
    int64_t in_size() const { return DTypeSize(dtype); }
    int64_t out_size() const { return DTypeSize(ReducedDType(dtype, op)); }

    DType dtype;
    ReduceOp op;
    uint32_t team;
    int64_t count;
    int64_t flat_offset;
    uint32_t first;  // In `order`.
    uint32_t num_tensors;
  };

  ReduceLayout(std::vector<ReduceTensor> tensors,
               std::vector<std::vector<int>> teams,
               const TransportTraits& traits);

  // The pieces, in kInput or kOutput, of some elements of a segment.
  Pieces PiecesOf(const Segment& segment, Interval elements, Space space) const;

  // Bytes of memory, for the bound of a cache.
  int64_t Footprint() const;

  std::vector<ReduceTensor> tensors;
  // The sets of ranks that contribute to a tensor. Each is sorted, and has
  // weights of its own.
  std::vector<std::vector<int>> teams;
  std::vector<Segment> segments;
  std::vector<uint32_t> order;  // The tensors that have elements.

  // By tensor: its place when all inputs are packed with no padding, and its
  // place when the result's blocks lie end to end.
  std::vector<int64_t> flat_offsets;
  std::vector<int64_t> result_offsets;
  int64_t flat_bytes = 0;
  int64_t result_bytes = 0;
  // Where each block but the first starts. A segment lies within one, unless
  // the transport wants few transfers.
  std::vector<int64_t> block_starts;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_REDUCE_LAYOUT_H_
