// Whether strided tensors share memory. Interleaved views, such as two columns
// of a matrix, do not. The exact question is NP-hard, so a case that takes too
// long to decide counts as an overlap.

#ifndef TREECOMM_CORE_TENSOR_OVERLAP_H_
#define TREECOMM_CORE_TENSOR_OVERLAP_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/tensor.h"

namespace treecomm::internal {

// The same elements, at the same indices.
bool IsSameView(const Tensor& a, const Tensor& b);

// Of tensors that have elements, in one location.
bool Overlap(const Tensor& a, const Tensor& b);

// Calls `visit` with groups of two or more indices into `tensors`, such that
// tensors that overlap are in one group. It stops when `visit` returns false.
// The tensors have elements, in one location. Slices of one array that share no
// memory are parted in near-linear time.
void ForEachGroupThatMayOverlap(
    absl::Span<const Tensor* const> tensors,
    absl::FunctionRef<bool(absl::Span<const uint32_t>)> visit);

// Whether two indices of the tensor name one element, as in an expanded one.
bool OverlapsItself(const Tensor& tensor);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_OVERLAP_H_
