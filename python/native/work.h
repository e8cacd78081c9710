// treecomm.Work: a call with async_op=True. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_WORK_H_
#define TREECOMM_PYTHON_NATIVE_WORK_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/python/native/communicator.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// The call runs without the GIL. It returns a function that later makes its
// Python result, with the GIL. Any thread may destroy either, so they hold
// Python's objects as SharedObjects.
using MakeResult = absl::AnyInvocable<nb::object() const>;
using AsyncCall = absl::AnyInvocable<absl::StatusOr<MakeResult>(Communicator&)>;

// Submits the call. If it fails, what Capture has kept so far is the cause.
nb::object StartWork(const PythonCommunicator& comm, AsyncCall call,
                     bool has_future);

// Returns once no submitted call is left, as Python's exit needs. If an
// exception or Ctrl-C ends the program, it closes their communicators first.
void FinishAllWork();

void DefineWork(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_WORK_H_
