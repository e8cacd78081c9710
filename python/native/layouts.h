// Meshes, layouts and sequence splits in Python. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_LAYOUTS_H_
#define TREECOMM_PYTHON_NATIVE_LAYOUTS_H_

#include "treecomm/core/layout/layouts.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// From a Layout, None, a function, or a tree of those. The result may be used
// without the GIL. A function that raises gives an invalid layout.
Layouts ToLayouts(nb::handle object);

// Mesh, Layout and SequenceSplit.
void DefineLayouts(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_LAYOUTS_H_
