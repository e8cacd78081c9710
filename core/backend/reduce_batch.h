// A batch of elementwise reductions for a Device, as plain data.
//
// Every device must give the same bits, so the arithmetic is fixed:
//
// - The accumulator is f32 for fp8, f16, bf16 and f32, and f64 for f64 and for
//   a mean of integers or bools. Complex numbers use pairs of their part's
//   type. Other integer results wrap. A bool is 1 unless its byte is 0.
// - It starts as the first source and takes in the others in order. Every step
//   rounds on its own: no fused multiply-add, and subnormals are kept.
// - A mean adds up weight * value and then divides by `divisor`, with weights
//   and divisor first rounded to the accumulator's type.
// - min takes the next value if it is smaller or NaN, and max if it is larger
//   or NaN. A complex product is (ac - bd, ad + bc). A product of bools is
//   their min.
// - The result is rounded once, to nearest even, to ReducedDType(dtype, op).
//   Overflow gives infinity, or NaN in f8e4m3fn, which has none. Every NaN is
//   stored as the positive one with only the top fraction bit set (0x7f in
//   f8e4m3fn), and every bool as 0 or 1.
// - With no sources the result is the identity: 0 for a sum, 1 for a product,
//   the dtype's highest value (infinity if it has one) for min and its lowest
//   for max. A mean is then 0 / divisor, which is NaN for a divisor of 0.

#ifndef TREECOMM_CORE_BACKEND_REDUCE_BATCH_H_
#define TREECOMM_CORE_BACKEND_REDUCE_BATCH_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm {

struct ReduceSource {
  const std::byte* data;
  double weight;  // Read by a mean alone.
};

// Sources and `dst` are contiguous and aligned to their elements. `dst` may be
// exactly one of its own sources if the dtype stays; nothing else in a batch
// overlaps a `dst`.
struct Reduction {
  std::byte* dst;
  int64_t count;   // Of elements; positive.
  double divisor;  // Read by a mean alone.
  uint32_t first_source;
  uint32_t num_sources;
  DType dtype;  // Of the sources; CanReduce(dtype, op) holds.
  ReduceOp op;
  // Of `dst`. Only AddConverting makes it differ.
  DType result = ReducedDType(dtype, op);

  bool converts() const { return result != ReducedDType(dtype, op); }
};

class ReduceBatch {
 public:
  void Add(DType dtype, ReduceOp op, int64_t count,
           absl::Span<const ReduceSource> sources, std::byte* dst,
           double divisor = 1) {
    if (count == 0) return;
    reductions_.push_back({dst, count, divisor,
                           static_cast<uint32_t>(sources_.size()),
                           static_cast<uint32_t>(sources.size()), dtype, op});
    sources_.insert(sources_.end(), sources.begin(), sources.end());
  }

  // `result` may differ from the usual one at the two ends of a sum that
  // travels in f32: f32 for a sum of f16 or bf16, and one of those for a mean
  // of f32.
  void AddConverting(DType dtype, ReduceOp op, DType result, int64_t count,
                     absl::Span<const ReduceSource> sources, std::byte* dst,
                     double divisor = 1) {
    Add(dtype, op, count, sources, dst, divisor);
    if (count > 0) reductions_.back().result = result;
  }

  bool empty() const { return reductions_.empty(); }
  absl::Span<const Reduction> reductions() const { return reductions_; }
  absl::Span<const ReduceSource> sources(const Reduction& reduction) const {
    return {sources_.data() + reduction.first_source, reduction.num_sources};
  }

  // Keeps the capacity.
  void Clear() {
    reductions_.clear();
    sources_.clear();
  }

 private:
  std::vector<Reduction> reductions_;
  std::vector<ReduceSource> sources_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_REDUCE_BATCH_H_
