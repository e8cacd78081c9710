// Plain numbers as 0-d tensors, and back.

#ifndef TREECOMM_CORE_OPS_INTERNAL_SCALARS_H_
#define TREECOMM_CORE_OPS_INTERNAL_SCALARS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "treecomm/core/tree/leaf.h"

namespace treecomm::internal {

inline bool IsNumber(const Leaf& leaf) {
  return leaf.kind() >= Leaf::Kind::kBool && leaf.kind() <= Leaf::Kind::kDouble;
}

// Nothing unless an int64_t holds the number exactly.
std::optional<int64_t> WholeNumber(const Leaf& number);

// A host tensor. A float dtype rounds the number, but it is an error if that
// overflows, or if another dtype cannot hold it exactly.
absl::StatusOr<Tensor> ScalarOf(const Leaf& number, DType dtype);

// The int or the double that a 0-d host tensor of bools, integers or floats
// holds.
absl::StatusOr<Leaf> NumberIn(const Tensor& scalar);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_SCALARS_H_
