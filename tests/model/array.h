// The reference model's tensor.

#ifndef TREECOMM_TESTS_MODEL_ARRAY_H_
#define TREECOMM_TESTS_MODEL_ARRAY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "treecomm/core/tensor/dtype.h"

namespace treecomm::model {

using Sizes = std::vector<int64_t>;

struct Array {
  int64_t count() const {
    int64_t product = 1;
    for (const int64_t size : shape) product *= size;
    return product;
  }

  DType dtype = DType::kF32;
  Sizes shape;
  std::string bytes;  // Row-major.
  // In an expected result, how far each element may be off. Empty means that
  // the bits must be equal.
  std::vector<double> tolerance;
};

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_ARRAY_H_
