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
    return {unchecked(), tensor.view_.dtype, tensor.shape(),
            tensor.view_.num_bytes};
  }

  // Gives a spec its memory.
  static void Bind(Tensor& spec, std::byte* data, Location location,
                   const std::shared_ptr<const void>& owner) {
    spec.view_.data = data;
    spec.view_.location = location;
    spec.owner_ = owner;
  }

  // Makes a spec a view of part of `whole`.
  static void BindWithin(Tensor& spec, std::byte* data, const Tensor& whole) {
    Bind(spec, data, whole.view_.location, whole.owner_);
    spec.view_.read_only = whole.view_.read_only;
  }

  static std::byte* data(const Tensor& tensor) { return tensor.view_.data; }

  static void CopyElementsTo(const Tensor& host_tensor, void* dst) {
    host_tensor.CopyElementsTo(dst);
  }
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_TENSOR_ACCESS_H_
