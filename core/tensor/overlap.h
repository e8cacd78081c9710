// Whether strided tensors share memory. Interleaved views, such as two columns
// of a matrix, do not. The exact question is NP-hard, so a case that takes too
// long to decide counts as an overlap.

#ifndef TREECOMM_CORE_TENSOR_OVERLAP_H_
#define TREECOMM_CORE_TENSOR_OVERLAP_H_

#include <cstdint>

#include "treecomm/core/tensor/tensor.h"

namespace treecomm::internal {

// The addresses from a tensor's lowest byte to just past its highest.
struct Extent {
  uintptr_t begin;
  uintptr_t end;
};

// Of a tensor that has elements.
Extent ExtentOf(const Tensor& tensor);

// The same elements, at the same indices.
bool IsSameView(const Tensor& a, const Tensor& b);

// Of tensors that have elements, in one location.
bool Overlap(const Tensor& a, const Tensor& b);

// Whether two indices of the tensor name one element, as in an expanded one.
bool OverlapsItself(const Tensor& tensor);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_OVERLAP_H_
