#include "treecomm/core/tensor/shape.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/core/base/limits.h"

namespace treecomm {

std::string ShapeToString(Shape shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

namespace internal {

absl::StatusOr<int64_t> CountElements(DType dtype, Shape shape) {
  if (static_cast<int>(dtype) >= kNumDTypes) {
    return absl::InvalidArgumentError(
        absl::StrCat("no dtype has the number ", static_cast<int>(dtype)));
  }
  if (shape.size() > kMaxDims) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a tensor has at most ", kMaxDims, " dims, not ", shape.size()));
  }
  // Dims of size zero count as one here, so that strides cannot overflow.
  int64_t bytes = DTypeSize(dtype);
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", ShapeToString(shape), " has a negative size"));
    }
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxPayloadBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat(DTypeName(dtype), ShapeToString(shape),
                       " is past the limit of ", kMaxPayloadBytes, " bytes"));
    }
    count *= size;
  }
  return count;
}

Dims RowMajorStrides(Shape shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

absl::StatusOr<int> ResolveDim(int dim, int ndim) {
  if (dim < -ndim || dim >= ndim) {
    return absl::InvalidArgumentError(absl::StrCat(
        "dim ", dim, " is out of range for a ", ndim, "-d tensor"));
  }
  return dim < 0 ? dim + ndim : dim;
}

}  // namespace internal
}  // namespace treecomm
