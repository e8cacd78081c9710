// What the bindings of meshes, layouts and splits share.

#ifndef TREECOMM_PYTHON_NATIVE_VALUE_TYPES_H_
#define TREECOMM_PYTHON_NATIVE_VALUE_TYPES_H_

#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// C++ finds a bad argument at an operation, and Python at once.
template <typename T>
T Valid(T value) {
  Check(value.status());
  return value;
}

// `hash` gives any hashable object.
template <typename T, typename Hash>
void DefineValue(nb::class_<T>& type, Hash hash) {
  type.def(
          "__eq__", [](const T& a, const T& b) { return a == b; },
          nb::is_operator())
      .def("__hash__", [hash](const T& self) { return nb::hash(hash(self)); })
      .def("__repr__", [](const T& self) { return MakeText(self.ToString()); })
      .def("__copy__", [](nb::handle self) { return self; })
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return self; });
}

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_VALUE_TYPES_H_
