// A strided view of elements in host or GPU memory.
//
//   Tensor ids = Tensor::Of<int64_t>({3, 1, 4});
//   absl::StatusOr<Tensor> image =
//       Tensor::Wrap(pixels, DType::kBF16, {3, 336, 336});
//
// A Tensor is a handle: copies share the elements, and keep their owner alive.
// Its const methods may be called from several threads.

#ifndef TREECOMM_CORE_TENSOR_TENSOR_H_
#define TREECOMM_CORE_TENSOR_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tensor/location.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {

namespace internal {
struct TensorAccess;
}  // namespace internal

struct WrapOptions {
  // In elements; zero and negative ones are fine. Empty means row-major.
  absl::Span<const int64_t> strides = {};
  Location location = {};
  // Kept alive while a tensor, or unfinished work, uses the memory. Without
  // one the caller keeps the memory valid, also for results that share it.
  std::shared_ptr<const void> owner = {};
};

class Tensor {
  // Lets containers construct a tensor in place, for TensorAccess alone.
  struct Unchecked {
    explicit Unchecked() = default;
  };

 public:
  // An f32[0] on the host.
  Tensor() : dims_{0}, ndim_(1) {}

  // Views the caller's memory, of any alignment, without a copy. `data` is the
  // address of the first element. Const memory gives a read-only tensor, which
  // cannot serve as an `out`.
  static absl::StatusOr<Tensor> Wrap(void* data, DType dtype, Shape shape,
                                     WrapOptions options = {});
  static absl::StatusOr<Tensor> Wrap(const void* data, DType dtype, Shape shape,
                                     WrapOptions options = {});

  // New host tensors.
  static absl::StatusOr<Tensor> Zeros(DType dtype, Shape shape);
  template <typename T>
  static Tensor Scalar(T value);
  template <typename T>
  static Tensor Of(const std::vector<T>& values);
  template <typename T>
  static absl::StatusOr<Tensor> Of(const std::vector<T>& values, Shape shape) {
    return Of(values).Reshape(shape);
  }

  // A dtype and a shape with no elements, at Location::Nowhere().
  static absl::StatusOr<Tensor> Spec(DType dtype, Shape shape);

  DType dtype() const { return dtype_; }
  int ndim() const { return ndim_; }
  Shape shape() const { return {dims_.data(), ndim_}; }
  Dims strides() const;  // In elements.
  int64_t num_elements() const { return num_bytes_ / DTypeSize(dtype_); }
  int64_t num_bytes() const { return num_bytes_; }
  bool is_contiguous() const { return contiguous_; }
  bool is_read_only() const { return read_only_; }
  Location location() const { return location_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The first element. `mutable_data` is null for a read-only tensor.
  const void* data() const { return data_; }
  void* mutable_data() const { return read_only_ ? nullptr : data_; }

  // Views of the same memory. A negative dim counts from the back.
  absl::StatusOr<Tensor> Transpose(int dim_a, int dim_b) const;
  // `size` entries of `dim`: start, start + step, and so on.
  absl::StatusOr<Tensor> Slice(int dim, int64_t start, int64_t size,
                               int64_t step = 1) const;
  // Of a contiguous tensor only.
  absl::StatusOr<Tensor> Reshape(Shape shape) const;

  // The elements of a host tensor in row-major order. T must match the dtype.
  template <typename T>
  absl::StatusOr<std::vector<T>> ToVector() const;
  // The same as raw bytes, for any dtype.
  absl::StatusOr<std::string> ToBytes() const;

  // "f32[4,2048]"
  std::string ToString() const;

  Tensor(Unchecked, DType dtype, Shape shape, int64_t num_bytes)
      : num_bytes_(num_bytes),
        dims_(shape.begin(), shape.end()),
        location_(Location::Nowhere()),
        dtype_(dtype),
        ndim_(static_cast<uint8_t>(shape.size())) {}
  Tensor(Unchecked, const Tensor& spec, std::byte* data, Location location,
         const std::shared_ptr<const void>& owner)
      : data_(data),
        num_bytes_(spec.num_bytes_),
        owner_(owner),
        dims_(spec.dims_),
        location_(location),
        dtype_(spec.dtype_),
        ndim_(spec.ndim_) {}

 private:
  friend struct internal::TensorAccess;

  template <typename T>
  static Tensor Adopt(std::shared_ptr<T[]> elements, Shape shape, size_t count);

  absl::Status CheckReadableAs(DType dtype) const;
  // Writes the elements of a host tensor to `dst` in row-major order.
  void CopyElementsTo(void* dst) const;
  // Replaces the geometry, which must be valid.
  void Restride(Shape shape, absl::Span<const int64_t> strides);

  std::byte* data_ = nullptr;
  int64_t num_bytes_ = 0;
  std::shared_ptr<const void> owner_;
  Dims dims_;  // The shape and then, unless contiguous, the strides.
  Location location_;
  DType dtype_ = DType::kF32;
  uint8_t ndim_;
  bool contiguous_ = true;
  bool read_only_ = false;
};

template <typename T>
Tensor Tensor::Adopt(std::shared_ptr<T[]> elements, Shape shape, size_t count) {
  Tensor tensor(Unchecked(), DTypeOf<T>(), shape,
                static_cast<int64_t>(count * sizeof(T)));
  tensor.data_ = reinterpret_cast<std::byte*>(elements.get());
  tensor.owner_ = std::move(elements);
  tensor.location_ = Location::Host();
  return tensor;
}

template <typename T>
Tensor Tensor::Scalar(T value) {
  return Adopt(std::shared_ptr<T[]>(new T[1]{value}), {}, 1);
}

template <typename T>
Tensor Tensor::Of(const std::vector<T>& values) {
  std::shared_ptr<T[]> elements(new T[values.size()]);
  std::copy(values.begin(), values.end(), elements.get());
  return Adopt(std::move(elements), {static_cast<int64_t>(values.size())},
               values.size());
}

template <typename T>
absl::StatusOr<std::vector<T>> Tensor::ToVector() const {
  if (absl::Status status = CheckReadableAs(DTypeOf<T>()); !status.ok()) {
    return status;
  }
  if constexpr (std::is_same_v<T, bool>) {
    std::vector<uint8_t> bytes(num_elements());
    CopyElementsTo(bytes.data());
    return std::vector<bool>(bytes.begin(), bytes.end());
  } else {
    std::vector<T> values(num_elements());
    CopyElementsTo(values.data());
    return values;
  }
}

}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_TENSOR_H_
