// Two facts about a PyTorch tensor that DLPack leaves out. Asking Python for
// them would cost more than all else that is done for a leaf.
//
// It links no PyTorch and assumes no layout: it finds the fields in sample
// tensors whose values it knows. If it cannot, every answer is false, and the
// caller asks Python.

#ifndef TREECOMM_PYTHON_NATIVE_TORCH_PEEK_H_
#define TREECOMM_PYTHON_NATIVE_TORCH_PEEK_H_

#include <cstddef>
#include <cstdint>

#include "dlpack/dlpack.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

class TorchPeek {
 public:
  TorchPeek() = default;
  // For a PyTorch that has the DLPack exchange API. It needs the GIL.
  explicit TorchPeek(const nb::module_& torch);

  // Whether the elements of `view`, which is of this tensor, lie within its
  // storage.
  bool FitsStorage(PyObject* tensor, const DLTensor& view,
                   int64_t element_bytes) const;
  // Whether it is not a negated view.
  bool IsNotNegated(PyObject* tensor) const;

 private:
  // From PyTorch's stable C interface. They take the address of an at::Tensor.
  using Getter = int32_t (*)(const void*, int64_t*);
  Getter storage_bytes_ = nullptr;
  Getter storage_offset_ = nullptr;

  // These are zero if unknown.
  size_t handle_offset_ =
      0;  // Of the at::Tensor in a Python tensor. It points at a TensorImpl.
  size_t keys_offset_ = 0;  // Of the dispatch keys in a TensorImpl.
  uint64_t negated_key_ = 0;
};

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_TORCH_PEEK_H_
