// Whether some views together have all the memory of a tensor.

#ifndef TREECOMM_CORE_TENSOR_COVERAGE_H_
#define TREECOMM_CORE_TENSOR_COVERAGE_H_

#include <optional>

#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

// Elements that are adjacent in memory, by the indices of their two ends.
struct Gap {
  Dims first;
  Dims last;
};

// The first elements of `whole` that are in none of `views`. All have elements,
// and the views overlap neither themselves nor each other.
std::optional<Gap> FindGap(const Tensor& whole, TensorTable views);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_COVERAGE_H_
