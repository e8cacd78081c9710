// PyTorch tensors and NumPy arrays as Tensors and back, without a copy. Neither
// library is linked or imported until it is needed. The common cases are here;
// treecomm/_arrays.py has the rest. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_ARRAYS_H_
#define TREECOMM_PYTHON_NATIVE_ARRAYS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/core/tensor/tensor.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

enum class Library : uint8_t { kNone, kTorch, kNumpy };

// By exact type, and kNone until that library is loaded here.
Library LibraryOf(PyObject* object);
// Such as a DTensor.
bool IsTorchSubclass(PyObject* object);
// Loads here the libraries that the program has imported.
void LoadImportedLibraries();

// Whether the array's memory holds its values in a form that a Tensor can view.
// That of a conjugated or byte-swapped one, for instance, does not.
bool IsViewable(Library library, PyObject* array, DType dtype);

// It raises every error but that of a NumPy array whose dtype treecomm lacks.
// Check IsViewable too.
absl::StatusOr<Tensor> View(Library library, PyObject* array,
                            std::shared_ptr<const void> owner);

// False if the program has not imported PyTorch.
bool IsGradEnabled();
bool RequiresGrad(PyObject* torch_tensor);

// Keeps a PyTorch tensor's memory past an assignment to the tensor's `.data`.
// Nothing can keep it past a `resize_`.
class HeldStorage {
 public:
  explicit HeldStorage(nb::handle torch_tensor);
  // Whether either has happened.
  bool Moved() const;

 private:
  nb::object tensor_;
  nb::object storage_;
  Tensor view_;
};

// An array that keeps the owner of a writable tensor alive. With kNone,
// PyTorch's if it is installed.
nb::object MakeArray(Library library, const Tensor& tensor);

// An array for a tensor that lies within the array `whole`.
nb::object MakeView(PyObject* whole, const Tensor& tensor);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_ARRAYS_H_
