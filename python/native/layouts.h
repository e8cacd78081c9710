// Meshes and layouts in Python. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_LAYOUTS_H_
#define TREECOMM_PYTHON_NATIVE_LAYOUTS_H_

#include "treecomm/core/layout/layouts.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// From a Layout, None, a function, a tree of those, or text for the tree of
// this rank's `parts`. The result may be used without the GIL. A function that
// raises gives an invalid layout.
Layouts ToLayouts(nb::handle object, nb::handle parts);

// Mesh, Layout and parse_layouts.
void DefineLayouts(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_LAYOUTS_H_
