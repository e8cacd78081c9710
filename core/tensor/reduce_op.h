// The ways to combine the values of several ranks, and the dtypes they give.

#ifndef TREECOMM_CORE_TENSOR_REDUCE_OP_H_
#define TREECOMM_CORE_TENSOR_REDUCE_OP_H_

#include <cstdint>
#include <string_view>

#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

enum class ReduceOp : uint8_t { kSum, kMean, kMin, kMax, kProd };

inline constexpr int kNumReduceOps = 5;

constexpr std::string_view ReduceOpName(ReduceOp op) {
  constexpr std::string_view kNames[] = {"sum", "mean", "min", "max", "prod"};
  const int index = static_cast<int>(op);
  return index < kNumReduceOps ? kNames[index] : "unknown";
}

// Who adds up a sum or an unweighted mean. All else is reduced by treecomm in
// rank order, and so, but for kAnyOrder, is a tree of at most 64 KiB.
enum class Summation : uint8_t {
  // The backend may add f32, f64 and integers, in an order of its own. f16 and
  // bf16 may be added node by node, in f32, and are rounded once.
  kDefault,
  // treecomm does, in rank order, so every backend gives the same bits.
  kDeterministic,
  // The backend may add f16 and bf16 too, and may round at every step.
  kFastHalves,
  // As kDefault, whatever the size.
  kAnyOrder,
};

constexpr std::string_view SummationName(Summation summation) {
  constexpr std::string_view kNames[] = {"default", "deterministic",
                                         "fast halves", "any order"};
  return summation <= Summation::kAnyOrder ? kNames[static_cast<int>(summation)]
                                           : "unknown";
}

// Complex numbers have no min or max.
constexpr bool CanReduce(DType dtype, ReduceOp op) {
  return HasArithmetic(dtype) &&
         (!IsComplex(dtype) || (op != ReduceOp::kMin && op != ReduceOp::kMax));
}

// A mean of integers or bools is f64, and a sum of bools is an i64 count.
constexpr DType ReducedDType(DType dtype, ReduceOp op) {
  if (op == ReduceOp::kMean && (dtype == DType::kBool || IsInteger(dtype))) {
    return DType::kF64;
  }
  return op == ReduceOp::kSum && dtype == DType::kBool ? DType::kI64 : dtype;
}

}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_REDUCE_OP_H_
