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
  Tensor() = default;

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

  DType dtype() const { return view_.dtype; }
  int ndim() const { return view_.ndim; }
  Shape shape() const { return {dims(), view_.ndim}; }
  Dims strides() const;  // In elements.
  int64_t num_elements() const { return num_bytes() / DTypeSize(dtype()); }
  int64_t num_bytes() const { return view_.num_bytes; }
  bool is_contiguous() const { return view_.contiguous; }
  bool is_read_only() const { return view_.read_only; }
  Location location() const { return view_.location; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The first element. `mutable_data` is null for a read-only tensor.
  const void* data() const { return view_.data; }
  void* mutable_data() const { return is_read_only() ? nullptr : view_.data; }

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

  // For the core.
  Tensor(Unchecked, DType dtype, Shape shape, int64_t num_bytes)
      : view_{.num_bytes = num_bytes,
              .location = Location::Nowhere(),
              .dtype = dtype,
              .ndim = static_cast<uint8_t>(shape.size())} {
    SetDims(shape);
  }
  Tensor(Unchecked, const Tensor& spec, std::byte* data, Location location,
         const std::shared_ptr<const void>& owner)
      : view_(spec.view_), owner_(owner), many_dims_(spec.many_dims_) {
    view_.data = data;
    view_.location = location;
  }

 private:
  friend struct internal::TensorAccess;

  template <typename T>
  static Tensor Adopt(std::shared_ptr<T[]> elements, Shape shape, size_t count);

  absl::Status CheckReadableAs(DType dtype) const;
  // Writes the elements of a host tensor to `dst` in row-major order.
  void CopyElementsTo(void* dst) const;
  // Replaces the geometry, which must be valid.
  void Restride(Shape shape, absl::Span<const int64_t> strides);

  // The shape and then, unless contiguous, the strides.
  const int64_t* dims() const {
    return many_dims_.dims != nullptr ? many_dims_.dims.get() : view_.few_dims;
  }
  // Where `many_dims_` has none.
  void SetDims(absl::Span<const int64_t> dims) {
    if (dims.size() > kFewDims) [[unlikely]] {
      SetManyDims(dims);
      return;
    }
    // Cheaper than the call of memcpy that a loop without this bound becomes.
    for (size_t d = 0; d < kFewDims && d < dims.size(); ++d) {
      view_.few_dims[d] = dims[d];
    }
  }
  void SetManyDims(absl::Span<const int64_t> dims);

  static constexpr size_t kFewDims = 6;

  // Plain data, so that a tensor is copied and dropped in few instructions.
  struct View {
    std::byte* data = nullptr;
    int64_t num_bytes = 0;
    int64_t few_dims[kFewDims] = {};
    Location location = {};
    DType dtype = DType::kF32;
    uint8_t ndim = 1;
    bool contiguous = true;
    bool read_only = false;
  };

  // A move copies it, so that a moved-from tensor keeps the dims that it
  // counts.
  struct ManyDims {
    ManyDims() = default;
    ManyDims(const ManyDims&) = default;
    ManyDims& operator=(const ManyDims&) = default;

    std::shared_ptr<const int64_t[]> dims;
  };

  View view_;
  std::shared_ptr<const void> owner_;
  ManyDims many_dims_;
};

template <typename T>
Tensor Tensor::Adopt(std::shared_ptr<T[]> elements, Shape shape, size_t count) {
  Tensor tensor(Unchecked(), DTypeOf<T>(), shape,
                static_cast<int64_t>(count * sizeof(T)));
  tensor.view_.data = reinterpret_cast<std::byte*>(elements.get());
  tensor.owner_ = std::move(elements);
  tensor.view_.location = Location::Host();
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
