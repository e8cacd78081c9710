// The keys of Python's dicts as Keys, and back. treecomm/_keys.py has those
// that are neither a str nor an int. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_KEYS_H_
#define TREECOMM_PYTHON_NATIVE_KEYS_H_

#include <cstdint>
#include <optional>

#include "treecomm/core/tree/path.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// Nothing unless it is exactly an int, and has 64 bits.
inline std::optional<int64_t> Int64Of(PyObject* object) {
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

// Keys that are equal in Python give one Key. It raises for one that is not a
// plain value.
Key ToKey(nb::handle key);
Path ToPath(nb::handle keys);

// For a key in a tree, which is faster when its structure recurs.
nb::object RecallKey(const Key& key);
nb::object MakePath(const Path& path);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_KEYS_H_
