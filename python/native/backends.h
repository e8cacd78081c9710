// The ways to get a communicator. treecomm/_backends.py is their public face.

#ifndef TREECOMM_PYTHON_NATIVE_BACKENDS_H_
#define TREECOMM_PYTHON_NATIVE_BACKENDS_H_

#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// Trace, Options, simulate, open_gloo, open_mpi and open_nccl.
void DefineBackends(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_BACKENDS_H_
