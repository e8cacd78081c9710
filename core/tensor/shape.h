// Sizes and strides of a tensor's dims.

#ifndef TREECOMM_CORE_TENSOR_SHAPE_H_
#define TREECOMM_CORE_TENSOR_SHAPE_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

// One number per dim. Up to six need no allocation.
using Dims = absl::InlinedVector<int64_t, 6>;

// A view of the sizes of the dims, outermost first.
using Shape = absl::Span<const int64_t>;

// "[4,2048]"
std::string ShapeToString(Shape shape);

namespace internal {

// The number of elements, or why no tensor can have this dtype and shape.
absl::StatusOr<int64_t> CountElements(DType dtype, Shape shape);

// Row-major strides, in elements, of a shape that CountElements accepts.
Dims RowMajorStrides(Shape shape);

// `dim` counted from the front. A negative one counts from the back.
absl::StatusOr<int> ResolveDim(int dim, int ndim);

}  // namespace internal
}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_SHAPE_H_
