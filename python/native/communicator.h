// A communicator as Python holds it, and how a call on it waits.

#ifndef TREECOMM_PYTHON_NATIVE_COMMUNICATOR_H_
#define TREECOMM_PYTHON_NATIVE_COMMUNICATOR_H_

#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/python/native/interpreter.h"
#include "treecomm/python/native/interrupt.h"

namespace treecomm::python {

// Destroying a communicator can wait for other threads. The child of a fork
// lacks those, so it destroys nothing.
template <typename T>
std::shared_ptr<T> DestroyedWithoutGil(T value) {
  return {new T(std::move(value)), [process = ForkGeneration()](T* held) {
            if (process != ForkGeneration()) return;
            if (PyGILState_Check() == 0) return delete held;
            WithoutGil([held] { delete held; });
          }};
}

// treecomm.Communicator.
struct PythonCommunicator {
  // Runs `body` without the GIL. Ctrl-C closes the communicator.
  void Block(absl::FunctionRef<void()> body) const;

  // One that was split or duplicated from this one.
  PythonCommunicator Derive(Communicator made) const {
    return {DestroyedWithoutGil(std::move(made)), current_stream, takes_turns};
  }

  std::shared_ptr<Communicator> core;
  // On a GPU: gives PyTorch's current stream.
  nb::object current_stream;
  // In a seeded simulation, other threads run only while this one is in a call.
  bool takes_turns = false;
};

// For a call that threw std::bad_alloc, when it is too late to tell the other
// ranks in any other way. Call it without the GIL.
absl::Status CloseForLackOfMemory(Communicator& comm);

// Marks this thread as running the callbacks of a Work of `comm`. A call from
// there would overtake those already submitted, on some ranks only. So Block
// then closes the communicator and raises.
class CallbackScope {
 public:
  explicit CallbackScope(const Communicator* comm);
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

 private:
  const Communicator* const outer_;
};

// What `current_stream` gave for the latest Block on this thread. A backend
// reads it under its locks, where it must not wait for the GIL.
void* StreamOfThisThread();

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_COMMUNICATOR_H_
