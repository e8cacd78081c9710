// What it takes for C++ that knows nothing of Python to run inside it: errors,
// the GIL, and references that any thread may drop.
//
// In this folder a failure is a C++ exception, which nanobind hands to Python.
// None may reach the core: a callback catches it and calls Capture.

#ifndef TREECOMM_PYTHON_NATIVE_INTERPRETER_H_
#define TREECOMM_PYTHON_NATIVE_INTERPRETER_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::python {

namespace nb = nanobind;

// A new reference from the C API, or the error that its absence stands for.
inline nb::object Own(PyObject* object) {
  if (object == nullptr) [[unlikely]]
    nb::raise_python_error();
  return nb::steal(object);
}

// `name` in the module treecomm.`module`.
nb::object FromPackage(const char* module, const char* name);

// UTF-8 both ways, with lone surrogates kept. The view lasts as long as `text`
// and `storage`.
std::string_view TextOf(nb::handle text, nb::object& storage);
std::string TextOf(nb::handle text);
nb::object MakeText(std::string_view text);

// Raises treecomm.Error, caused by what Capture kept. A KeyboardInterrupt, kept
// or pending, is raised in its place.
[[noreturn]] void Raise(const absl::Status& error);
// The same with a cause, or null, that was taken earlier.
[[noreturn]] void Raise(const absl::Status& error, nb::object cause);

inline void Check(const absl::Status& status) {
  if (!status.ok()) [[unlikely]]
    Raise(status);
}
template <typename T>
T Check(absl::StatusOr<T> value) {
  Check(value.status());
  return *std::move(value);
}

// Keeps an exception for this thread's next Raise, and describes it.
std::string Capture(const nb::python_error& error);
// Capture as the error of this rank's input, which all ranks are to get. It is
// ResourceExhausted for a limit or a lack of memory, and else InvalidArgument.
absl::Status Refuse(const nb::python_error& error);
// Warns, at the program's own line. A filter may make that an exception.
void Warn(std::string_view message);
// Gives up what Capture kept, if anything. It needs no GIL.
nb::object TakeCaptured();

// Drops a reference: now if this thread has the GIL, and otherwise soon. It
// never waits for the GIL, so it is safe under a lock and during exit.
void Drop(PyObject* object);
// Does now what Drop has put off.
void FinishDrops();
using SharedObject = std::shared_ptr<PyObject>;
// It needs no GIL for an object that is moved in.
SharedObject Share(nb::object object);

// Runs `body` without the GIL.
void WithoutGil(absl::FunctionRef<void()> body);
// The same, and Ctrl-C calls `interrupt` on another thread to make it return.
void Interruptibly(absl::FunctionRef<void()> body,
                   absl::FunctionRef<void()> interrupt);

// Runs `body`, which returns a StatusOr, without the GIL, and checks its
// result.
template <typename Body>
auto CheckWithoutGil(Body body) {
  std::optional<decltype(body())> result;
  WithoutGil([&] { result.emplace(body()); });
  return Check(*std::move(result));
}

// The line of the program's own Python that is running.
CallSite CallerSite();
// Sets CallSite::backward_of for this thread's calls, and returns what it was.
uint32_t SetBackwardOf(uint32_t call);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_INTERPRETER_H_
