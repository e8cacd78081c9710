#include "treecomm/python/native/interpreter.h"

#include <frameobject.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <set>
#include <vector>

#include "treecomm/python/native/interrupt.h"

namespace treecomm::python {
namespace {

thread_local PyObject* captured = nullptr;
thread_local uint32_t backward_of = 0;

// References that were dropped without the GIL.
struct Dropped {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::atomic<bool> any = false;
};

Dropped& TheDropped() {
  static auto* const dropped = new Dropped;
  return *dropped;
}

int ReleaseDropped(void* /*unused*/) {
  Dropped& dropped = TheDropped();
  if (!dropped.any.load(std::memory_order_relaxed)) return 0;
  std::vector<PyObject*> objects;
  {
    const std::lock_guard lock(dropped.mutex);
    objects.swap(dropped.objects);
    dropped.any = false;
  }
  for (PyObject* object : objects) Py_DECREF(object);
  return 0;
}

[[noreturn]] void RaiseObject(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  nb::raise_python_error();
}

// Before Python 3.12, an error may have only the arguments of its exception.
nb::object InstanceOf(const nb::python_error& error) {
  PyObject* type = error.type().inc_ref().ptr();
  PyObject* value = error.value().inc_ref().ptr();
  PyObject* traceback = error.traceback().release().ptr();
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

bool IsOrdinary(nb::handle exception) {
  return PyErr_GivenExceptionMatches(exception.ptr(), PyExc_Exception) != 0;
}

bool OnMainThread() {
  // Asked again after a fork, which makes the forking thread the main one.
  static unsigned long main_thread = 0;
  static int generation = -1;
  if (generation != ForkGeneration()) [[unlikely]] {
    main_thread = nb::cast<unsigned long>(
        nb::module_::import_("threading").attr("main_thread")().attr("ident"));
    generation = ForkGeneration();
  }
  return PyThread_get_thread_ident() == main_thread;
}

// A program with a handler of its own may want to finish its step.
bool SigintRaises() {
  const nb::module_ signal = nb::module_::import_("_signal");
  return signal.attr("getsignal")(signal.attr("SIGINT"))
      .is(signal.attr("default_int_handler"));
}

// Whether it runs treecomm's Python, or that of PyTorch's autograd, which lies
// between the program and a backward pass.
bool IsInternal(nb::handle frame) {
  const nb::object globals = frame.attr("f_globals");
  PyObject* const name = PyDict_GetItemString(globals.ptr(), "__name__");
  if (name == nullptr || !PyUnicode_Check(name)) return false;
  nb::object storage;
  const std::string_view module = TextOf(name, storage);
  return module.starts_with("treecomm.") ||
         module.starts_with("torch.autograd") || module == "torch._tensor";
}

// Python searches the function's whole table for it, so recent ones are kept.
int LineOf(PyFrameObject* frame, [[maybe_unused]] nb::handle code) {
#if PY_VERSION_HEX >= 0x030b0000
  struct Known {
    nb::object code;  // Held, so that no other gets its address.
    int instruction = 0;
    int line = 0;
  };
  static auto* const all = new std::array<Known, 61>;
  const int instruction = PyFrame_GetLasti(frame);
  Known& known =
      (*all)[(reinterpret_cast<uintptr_t>(code.ptr()) + instruction) %
             all->size()];
  if (known.code.is(code) && known.instruction == instruction)
    return known.line;
  const int line = PyFrame_GetLineNumber(frame);
  // Dropping the old one may run any code, so that comes last.
  const Known old = std::exchange(known, {nb::borrow(code), instruction, line});
  return line;
#else
  return PyFrame_GetLineNumber(frame);
#endif
}

}  // namespace

nb::object FromPackage(const char* module, const char* name) {
  return nb::module_::import_((std::string("treecomm.") + module).c_str())
      .attr(name);
}

std::string_view TextOf(nb::handle text, nb::object& storage) {
  if (!PyUnicode_Check(text.ptr())) [[unlikely]] {
    PyErr_Format(PyExc_TypeError, "expected a str, not %R", text.ptr());
    nb::raise_python_error();
  }
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) [[unlikely]] {
    PyErr_Clear();
    storage =
        Own(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
    data = PyBytes_AS_STRING(storage.ptr());
    size = PyBytes_GET_SIZE(storage.ptr());
  }
  return {data, static_cast<size_t>(size)};
}

std::string TextOf(nb::handle text) {
  nb::object storage;
  return std::string(TextOf(text, storage));
}

nb::object MakeText(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), size, "surrogatepass");
  if (made == nullptr) [[unlikely]] {
    PyErr_Clear();  // C++ may send any bytes as text.
    made = PyUnicode_DecodeUTF8(text.data(), size, "surrogateescape");
  }
  return Own(made);
}

void Raise(const absl::Status& error) { Raise(error, TakeCaptured()); }

void Raise(const absl::Status& error, nb::object cause) {
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  if (cause && !IsOrdinary(cause)) RaiseObject(cause);
  const nb::object exception = FromPackage("_errors", "make_error")(
      MakeText(error.message()),
      MakeText(absl::StatusCodeToString(error.code())));
  if (cause) PyException_SetCause(exception.ptr(), cause.release().ptr());
  RaiseObject(exception);
}

std::string Capture(const nb::python_error& error) {
  const nb::object exception = InstanceOf(error);
  if (captured == nullptr || !IsOrdinary(exception)) {
    Py_XSETREF(captured, exception.inc_ref().ptr());
  }
  try {
    return TextOf(FromPackage("_errors", "describe")(exception));
  } catch (const nb::python_error& next) {
    // Running Python is what raises a pending KeyboardInterrupt.
    if (!next.matches(PyExc_Exception)) {
      Py_XSETREF(captured, InstanceOf(next).release().ptr());
    }
    return Py_TYPE(exception.ptr())->tp_name;
  }
}

absl::Status Refuse(const nb::python_error& error) {
  bool exhausted = error.matches(PyExc_MemoryError);
  if (const nb::object code = nb::getattr(error.value(), "code", nb::none());
      PyUnicode_Check(code.ptr())) {
    exhausted |= TextOf(code) == "RESOURCE_EXHAUSTED";
  }
  return {exhausted ? absl::StatusCode::kResourceExhausted
                    : absl::StatusCode::kInvalidArgument,
          Capture(error)};
}

void Warn(std::string_view message) {
  FromPackage("_errors", "warn")(MakeText(message));
}

nb::object TakeCaptured() {
  return nb::steal(std::exchange(captured, nullptr));
}

void Drop(PyObject* object) {
  if (object == nullptr || Py_IsInitialized() == 0) return;
  if (PyGILState_Check() != 0) {
    Py_DECREF(object);
    return;
  }
  Dropped& dropped = TheDropped();
  const std::lock_guard lock(dropped.mutex);
  dropped.objects.push_back(object);
  if (!dropped.any.exchange(true)) Py_AddPendingCall(ReleaseDropped, nullptr);
}

void FinishDrops() { ReleaseDropped(nullptr); }

SharedObject Share(nb::object object) { return {object.release().ptr(), Drop}; }

void WithoutGil(absl::FunctionRef<void()> body) {
  const bool was_running = Py_IsInitialized() != 0;
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    body();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  // Python would end a daemon thread here by unwinding it, which aborts.
  while (was_running && Py_IsInitialized() == 0) pause();
  try {
    PyEval_RestoreThread(state);
  } catch (...) {  // The exit began while this thread waited for the GIL.
    while (true) pause();
  }
  ReleaseDropped(nullptr);
  if (thrown) std::rethrow_exception(thrown);
}

void Interruptibly(absl::FunctionRef<void()> body,
                   absl::FunctionRef<void()> interrupt) {
  if (!OnMainThread() || InterruptWatch::IsActive()) return WithoutGil(body);
  if (!InterruptWatch::IsInstalled()) [[unlikely]] {
    if (!SigintRaises()) return WithoutGil(body);
    InterruptWatch::Install();
  }
  InterruptWatch::Forget();
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  WithoutGil([&] {
    const InterruptWatch watch(interrupt);
    body();
  });
}

uint32_t SetBackwardOf(uint32_t call) {
  return std::exchange(backward_of, call);
}

CallSite CallerSite() {
  CallSite site("Python", 0);
  // The core keeps the pointer, so each file's name is kept for good.
  static auto* const names = new std::set<std::string, std::less<>>;
  static PyObject* last_file = nullptr;
  static const char* last_name = nullptr;
  nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held) {
    auto* const frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    PyCodeObject* const code = PyFrame_GetCode(frame);
    const nb::object code_owner = nb::steal(reinterpret_cast<PyObject*>(code));
    if (code->co_filename != last_file) {
      if (IsInternal(held)) {
        held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
        continue;
      }
      last_name = names->insert(TextOf(code->co_filename)).first->c_str();
      Py_XSETREF(last_file, Py_NewRef(code->co_filename));
    }
    site = {last_name, LineOf(frame, code_owner)};
    break;
  }
  site.set_backward_of(backward_of);
  return site;
}

}  // namespace treecomm::python
