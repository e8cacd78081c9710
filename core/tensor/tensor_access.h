// Unchecked access to tensors, for core code that has already validated them.

#ifndef TREECOMM_CORE_TENSOR_TENSOR_ACCESS_H_
#define TREECOMM_CORE_TENSOR_TENSOR_ACCESS_H_

#include <cstddef>
#include <memory>

#include "absl/types/span.h"
#include "treecomm/core/tensor/tensor.h"

namespace treecomm::internal {

// Tensors by position. The plans of an operation refer to them by index.
using TensorTable = absl::Span<const Tensor* const>;

struct TensorAccess {
  // The first argument of the constructors that make a spec, and that make a
  // tensor from a spec and its memory.
  static Tensor::Unchecked unchecked() { return Tensor::Unchecked(); }

  // A contiguous tensor of the same dtype and shape, with no elements.
  static Tensor SpecOf(const Tensor& tensor) {
    return {unchecked(), tensor.dtype_, tensor.shape(), tensor.num_bytes_};
  }

  // Gives a spec its memory.
  static void Bind(Tensor& spec, std::byte* data, Location location,
                   const std::shared_ptr<const void>& owner) {
    spec.data_ = data;
    spec.location_ = location;
    spec.owner_ = owner;
  }

  // Makes a spec a view of part of `whole`.
  static void BindWithin(Tensor& spec, std::byte* data, const Tensor& whole) {
    Bind(spec, data, whole.location_, whole.owner_);
    spec.read_only_ = whole.read_only_;
  }

  static std::byte* data(const Tensor& tensor) { return tensor.data_; }

  static void CopyElementsTo(const Tensor& host_tensor, void* dst) {
    host_tensor.CopyElementsTo(dst);
  }
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_TENSOR_ACCESS_H_
