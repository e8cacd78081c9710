// Python's arguments as C++ options. A bad one raises. All need the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_ARGUMENTS_H_
#define TREECOMM_PYTHON_NATIVE_ARGUMENTS_H_

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

[[noreturn]] inline void RaiseExpected(std::string_view what,
                                       nb::handle given) {
  Raise(absl::InvalidArgumentError(
      absl::StrCat("expected ", what, ", not ", TextOf(nb::repr(given)))));
}

template <typename T>
const T& ToInstance(nb::handle object, std::string_view what) {
  if (!nb::isinstance<T>(object)) RaiseExpected(what, object);
  return nb::cast<const T&>(object);
}

template <typename T = int64_t>
T ToInteger(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(
      Own(PyNumber_Index(object.ptr())).ptr(), &overflow);
  if (overflow != 0 || value != static_cast<T>(value)) {
    RaiseExpected("a smaller integer", object);
  }
  return static_cast<T>(value);
}

inline std::optional<int64_t> ToOptionalInteger(nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(ToInteger(object));
}

template <typename Container = Dims>
Container ToIntegers(nb::handle objects) {
  Container all;
  for (nb::handle object : objects) {
    all.push_back(ToInteger<typename Container::value_type>(object));
  }
  return all;
}

template <typename Container>
nb::tuple MakeTuple(const Container& numbers) {
  nb::list list;
  for (auto number : numbers) list.append(number);
  return nb::tuple(list);
}

inline double ToDouble(nb::handle object) {
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
  return value;
}

// `names` are those of the enum's values, in order.
template <typename Enum>
Enum ToEnum(nb::handle object, std::initializer_list<const char*> names) {
  int index = 0;
  for (const char* name : names) {
    if (PyUnicode_Check(object.ptr()) &&
        PyUnicode_CompareWithASCIIString(object.ptr(), name) == 0) {
      return static_cast<Enum>(index);
    }
    ++index;
  }
  std::string choices;
  for (const char* name : names) {
    absl::StrAppend(&choices, choices.empty() ? "one of '" : ", '", name, "'");
  }
  RaiseExpected(choices, object);
}

inline ReduceOp ToReduceOp(nb::handle object) {
  return ToEnum<ReduceOp>(object, {"sum", "mean", "min", "max", "prod"});
}

// From seconds or a timedelta.
inline absl::Duration ToDuration(nb::handle object) {
  const double seconds = nb::hasattr(object, "total_seconds")
                             ? ToDouble(object.attr("total_seconds")())
                             : ToDouble(object);
  if (std::isnan(seconds) || seconds < 0) {
    RaiseExpected("a duration that is not negative", object);
  }
  return absl::Seconds(seconds);
}

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_ARGUMENTS_H_
