// Lets Ctrl-C end a wait of the main thread. Python's own handler only sets a
// flag, which a thread that waits in C++ does not look at.

#ifndef TREECOMM_PYTHON_NATIVE_INTERRUPT_H_
#define TREECOMM_PYTHON_NATIVE_INTERRUPT_H_

#include "absl/functional/function_ref.h"

namespace treecomm::python {

// For the main thread alone.
class InterruptWatch {
 public:
  // Puts a handler for SIGINT in front of the present one. It is gone once the
  // program sets another.
  static void Install();
  static bool IsInstalled();
  // Disregards the signals that have come so far.
  static void Forget();
  static bool IsActive();

  // If a signal comes and this lives on for a moment, another thread calls
  // `interrupt`. The destructor waits for that call.
  explicit InterruptWatch(const absl::FunctionRef<void()>& interrupt);
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();
};

// Changes in the child of a fork.
int ForkGeneration();

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_INTERRUPT_H_
