#include "treecomm/core/tensor/tensor.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

// No address space is larger, and sums of a few such offsets cannot overflow.
constexpr int64_t kMaxSpanBytes = int64_t{1} << 57;

bool IsRowMajor(Shape shape, absl::Span<const int64_t> strides) {
  int64_t expected = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

absl::Status CheckStrides(const Tensor& spec,
                          absl::Span<const int64_t> strides) {
  if (strides.size() != spec.shape().size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        spec.ToString(), " cannot have ", strides.size(), " strides"));
  }
  if (spec.num_bytes() == 0) return absl::OkStatus();
  int64_t span = 0;
  for (size_t d = 0; d < strides.size(); ++d) {
    int64_t reach = 0;
    const int64_t steps = (spec.shape()[d] - 1) * DTypeSize(spec.dtype());
    if (__builtin_mul_overflow(strides[d], steps, &reach) ||
        reach < -kMaxSpanBytes || reach > kMaxSpanBytes ||
        (span += std::abs(reach)) > kMaxSpanBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("strides ", ShapeToString(strides), " of ",
                       spec.ToString(), " reach past any address space"));
    }
  }
  return absl::OkStatus();
}

// Returns the end of what it wrote.
std::byte* CopyStrided(const std::byte* src, Shape shape,
                       absl::Span<const int64_t> strides, int64_t element_size,
                       std::byte* dst) {
  if (shape.empty()) {
    std::memcpy(dst, src, element_size);
    return dst + element_size;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    dst = CopyStrided(src + i * strides[0] * element_size, shape.subspan(1),
                      strides.subspan(1), element_size, dst);
  }
  return dst;
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Spec(DType dtype, Shape shape) {
  TC_ASSIGN_OR_RETURN(int64_t count, internal::CountElements(dtype, shape));
  return absl::StatusOr<Tensor>(std::in_place, Unchecked(), dtype, shape,
                                count * DTypeSize(dtype));
}

absl::StatusOr<Tensor> Tensor::Wrap(void* data, DType dtype, Shape shape,
                                    WrapOptions options) {
  // Built in place, since bindings wrap every leaf at every call.
  absl::StatusOr<Tensor> result = Spec(dtype, shape);
  if (!result.ok()) return result;
  Tensor& tensor = *result;
  const absl::Span<const int64_t> strides = options.strides;
  if (data == nullptr && tensor.view_.num_bytes > 0) {
    result = absl::InvalidArgumentError(
        absl::StrCat("the data of ", tensor.ToString(), " is a null pointer"));
    return result;
  }
  if (!strides.empty() &&
      (strides.size() != shape.size() || !IsRowMajor(shape, strides))) {
    if (absl::Status status = CheckStrides(tensor, strides); !status.ok()) {
      result = std::move(status);
      return result;
    }
    tensor.Restride(shape, strides);
  }
  tensor.view_.data = static_cast<std::byte*>(data);
  tensor.view_.location = options.location;
  tensor.owner_ = std::move(options.owner);
  return result;
}

absl::StatusOr<Tensor> Tensor::Wrap(const void* data, DType dtype, Shape shape,
                                    WrapOptions options) {
  absl::StatusOr<Tensor> tensor =
      Wrap(const_cast<void*>(data), dtype, shape, std::move(options));
  if (tensor.ok()) tensor->view_.read_only = true;
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype, Shape shape) {
  TC_ASSIGN_OR_RETURN(Tensor tensor, Spec(dtype, shape));
  void* data = std::calloc(std::max<int64_t>(tensor.view_.num_bytes, 1), 1);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of host memory for ", tensor.ToString()));
  }
  tensor.view_.data = static_cast<std::byte*>(data);
  tensor.view_.location = Location::Host();
  tensor.owner_ = std::shared_ptr<void>(data, [](void* p) { std::free(p); });
  return tensor;
}

Dims Tensor::strides() const {
  if (view_.contiguous) return internal::RowMajorStrides(shape());
  return {dims() + ndim(), dims() + 2 * ndim()};
}

void Tensor::SetManyDims(absl::Span<const int64_t> dims) {
  std::shared_ptr<int64_t[]> copy(new int64_t[dims.size()]);
  std::copy(dims.begin(), dims.end(), copy.get());
  many_dims_.dims = std::move(copy);
}

void Tensor::Restride(Shape shape, absl::Span<const int64_t> strides) {
  Dims dims(shape.begin(), shape.end());
  view_.num_bytes = DTypeSize(view_.dtype);
  for (int64_t size : shape) view_.num_bytes *= size;
  view_.contiguous = view_.num_bytes == 0 || IsRowMajor(shape, strides);
  for (size_t d = 0; !view_.contiguous && d < shape.size(); ++d) {
    // The stride of a dim of size one is arbitrary, and could overflow later.
    dims.push_back(shape[d] == 1 ? 1 : strides[d]);
  }
  view_.ndim = static_cast<uint8_t>(shape.size());
  many_dims_.dims = nullptr;
  SetDims(dims);
}

absl::StatusOr<Tensor> Tensor::Transpose(int dim_a, int dim_b) const {
  TC_ASSIGN_OR_RETURN(int a, internal::ResolveDim(dim_a, view_.ndim));
  TC_ASSIGN_OR_RETURN(int b, internal::ResolveDim(dim_b, view_.ndim));
  Dims sizes(shape().begin(), shape().end());
  Dims steps = strides();
  std::swap(sizes[a], sizes[b]);
  std::swap(steps[a], steps[b]);
  Tensor view = *this;
  view.Restride(sizes, steps);
  return view;
}

absl::StatusOr<Tensor> Tensor::Slice(int dim, int64_t start, int64_t size,
                                     int64_t step) const {
  TC_ASSIGN_OR_RETURN(int d, internal::ResolveDim(dim, view_.ndim));
  const int64_t length = shape()[d];
  int64_t last = 0;
  const bool inside =
      size == 0 ? start >= 0 && start <= length
                : size > 0 && start >= 0 && start < length &&
                      !__builtin_mul_overflow(size - 1, step, &last) &&
                      last >= -start && last < length - start;
  if (!inside || step == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(size, " entries from ", start, " in steps of ", step,
                     " are not a slice of dim ", d, " of ", ToString()));
  }
  Dims sizes(shape().begin(), shape().end());
  Dims steps = strides();
  Tensor view = *this;
  if (view_.data != nullptr && view_.num_bytes > 0 && size > 0) {
    view.view_.data += start * steps[d] * DTypeSize(view_.dtype);
  }
  sizes[d] = size;
  if (size > 1) steps[d] *= step;
  view.Restride(sizes, steps);
  return view;
}

absl::StatusOr<Tensor> Tensor::Reshape(Shape shape) const {
  TC_ASSIGN_OR_RETURN(int64_t count,
                      internal::CountElements(view_.dtype, shape));
  if (count != num_elements() || !view_.contiguous) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot view ", view_.contiguous ? "" : "a strided ",
                     ToString(), " as ", ShapeToString(shape)));
  }
  Tensor view = *this;
  view.Restride(shape, internal::RowMajorStrides(shape));
  return view;
}

absl::Status Tensor::CheckReadableAs(DType dtype) const {
  if (dtype != view_.dtype) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", ToString(), " as ", DTypeName(dtype)));
  }
  if (!view_.location.is_host()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot read ", ToString(), ": ",
        view_.location == Location::Nowhere()
            ? "it has no elements"
            : "it is on " + view_.location.ToString() + "; call ToHost first"));
  }
  return absl::OkStatus();
}

void Tensor::CopyElementsTo(void* dst) const {
  if (view_.num_bytes == 0) return;
  if (view_.contiguous) {
    std::memcpy(dst, view_.data, view_.num_bytes);
    return;
  }
  CopyStrided(view_.data, shape(), strides(), DTypeSize(view_.dtype),
              static_cast<std::byte*>(dst));
}

absl::StatusOr<std::string> Tensor::ToBytes() const {
  TC_RETURN_IF_ERROR(CheckReadableAs(view_.dtype));
  std::string bytes(view_.num_bytes, '\0');
  CopyElementsTo(bytes.data());
  return bytes;
}

std::string Tensor::ToString() const {
  return absl::StrCat(DTypeName(view_.dtype), ShapeToString(shape()));
}

}  // namespace treecomm
