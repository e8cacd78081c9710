// The calls into PyTorch's ProcessGroupGloo that the Gloo backend needs.

#ifndef TREECOMM_PYTHON_NATIVE_TORCH_GLOO_H_
#define TREECOMM_PYTHON_NATIVE_TORCH_GLOO_H_

#include <memory>

#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// `connect(name, rank, size, timeout, cancelled)` returns a new
// ProcessGroupGloo, and an object that must live as long. Needs the GIL.
std::shared_ptr<GlooLibrary> CreateTorchGloo(nb::object connect);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_TORCH_GLOO_H_
