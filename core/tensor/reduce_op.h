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

// Complex numbers have no min or max. Every other pair works.
constexpr bool CanReduce(DType dtype, ReduceOp op) {
  return !IsComplex(dtype) || (op != ReduceOp::kMin && op != ReduceOp::kMax);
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
