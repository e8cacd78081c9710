// Tensors from and to DLPack, without a copy.
//
//   absl::StatusOr<Tensor> tensor = FromDLPack(managed);

#ifndef TREECOMM_CORE_TENSOR_DLPACK_H_
#define TREECOMM_CORE_TENSOR_DLPACK_H_

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "treecomm/core/tensor/tensor.h"

namespace treecomm {

// Takes `managed` over, also on an error: its deleter is called once, when no
// tensor uses it any more. One that is flagged as read-only, or as a copy,
// gives a read-only tensor.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

// The caller owns the result, which keeps the tensor's owner alive, and calls
// its deleter once. The legacy form cannot describe a read-only tensor.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor);
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor);

}  // namespace treecomm

#endif  // TREECOMM_CORE_TENSOR_DLPACK_H_
