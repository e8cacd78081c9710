#include "treecomm/python/native/work.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "treecomm/core/runtime/async.h"
#include "treecomm/python/native/interrupt.h"

namespace treecomm::python {
namespace {

// Shared by a Work and its call, of which either may end first.
struct Outcome {
  // On the worker's thread, without the GIL.
  void Run(AsyncCall& call, Communicator& comm) {
    try {
      make_result = call(comm);
    } catch (const std::bad_alloc&) {
      make_result = CloseForLackOfMemory(comm);
    } catch (const std::exception& error) {
      comm.Abort(error.what());  // Other ranks may be waiting for this call.
      make_result = absl::InternalError(error.what());
    }
    if (SharedObject later = Share(TakeCaptured()); cause == nullptr) {
      cause = std::move(later);
    }
    ended = true;
    if (!has_callbacks) return;
    const nb::gil_scoped_acquire gil;
    const CallbackScope scope(owner);
    RunCallbacks();
  }

  void RunCallbacks() {
    for (const SharedObject& callback : std::exchange(callbacks, {})) {
      try {
        nb::handle(callback.get())();
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(callback.get());
      }
    }
  }

  const Communicator* owner = nullptr;  // Only compared.
  absl::StatusOr<MakeResult> make_result;
  SharedObject cause;
  // Each side sets its flag and then reads the other's, so at least one of them
  // runs the callbacks.
  std::atomic<bool> ended = false;
  std::atomic<bool> has_callbacks = false;
  std::vector<SharedObject> callbacks;  // The GIL guards it.
};

class PythonWork {
 public:
  PythonWork(PythonCommunicator comm, Pending<absl::Status> pending,
             std::shared_ptr<Outcome> outcome, bool has_future)
      : has_future_(has_future),
        comm_(std::move(comm)),
        pending_(DestroyedWithoutGil(std::move(pending))),
        outcome_(std::move(outcome)) {}

  nb::object Wait() {
    if (!HasEndedOnHost()) {
      absl::Status waited;
      comm_.Block([&] { waited = pending_->Wait(); });
      Check(waited);
    }
    if (!outcome_->make_result.ok()) {
      Raise(outcome_->make_result.status(), nb::borrow(outcome_->cause.get()));
    }
    if (!result_) {
      nb::object made = (*outcome_->make_result)();
      if (!result_) result_ = std::move(made);  // Another thread may have run.
    }
    return result_;
  }

  bool IsCompleted() const {
    bool done = HasEndedOnHost();
    if (!done) WithoutGil([&] { done = pending_->IsDone(); });
    return done;
  }

  // Calls `callback` once Wait will not wait. Where nothing would run it later,
  // that is now.
  void WhenEnded(nb::object callback) const {
    if (!has_future_) {
      Raise(absl::InvalidArgumentError(
          "call_sharded has no future, as its `local` must run on your thread; "
          "call wait()"));
    }
    if (comm_.current_stream || comm_.takes_turns || IsCompleted()) {
      callback();
      return;
    }
    outcome_->callbacks.push_back(Share(std::move(callback)));
    outcome_->has_callbacks = true;
    if (outcome_->ended) outcome_->RunCallbacks();
  }

 private:
  // True while the callbacks run, when `pending_` would wait for them.
  bool HasEndedOnHost() const {
    return !comm_.current_stream && outcome_->ended;
  }

  bool has_future_;
  PythonCommunicator comm_;
  std::shared_ptr<Pending<absl::Status>> pending_;
  std::shared_ptr<Outcome> outcome_;
  nb::object result_;
};

// The host communicators that this process has submitted calls to. The GIL
// guards it.
std::vector<std::weak_ptr<Communicator>>& WithWork() {
  static auto* const all = new std::vector<std::weak_ptr<Communicator>>;
  static int process = ForkGeneration();
  if (std::exchange(process, ForkGeneration()) != ForkGeneration()) {
    all->clear();
  }
  return *all;
}

// Set at Python's exit. Nothing would wait for later calls, so they run at
// once.
std::atomic<bool> exiting = false;

}  // namespace

nb::object StartWork(const PythonCommunicator& comm, AsyncCall call,
                     bool has_future) {
  if (!comm.current_stream) {
    std::erase_if(WithWork(), [&](const std::weak_ptr<Communicator>& known) {
      return known.expired() || known.lock() == comm.core;
    });
    WithWork().push_back(comm.core);
  }
  auto outcome = std::make_shared<Outcome>();
  outcome->owner = comm.core.get();
  outcome->cause = Share(TakeCaptured());
  // Its frames lead to the Work, in a cycle that the collector cannot see.
  if (outcome->cause) PyException_SetTraceback(outcome->cause.get(), Py_None);
  std::optional<Pending<absl::Status>> pending;
  comm.Block([&] {
    if (exiting) {
      outcome->Run(call, *comm.core);
      pending = Pending<absl::Status>({}, std::make_shared<absl::Status>());
      return;
    }
    // The task owns the communicator too, so that FinishAllWork finds it, and
    // so that dropping it never waits.
    pending =
        Submit(*comm.core, [core = comm.core, outcome, call = std::move(call)](
                               Communicator& handle) mutable {
          outcome->Run(call, handle);
          return absl::OkStatus();
        });
  });
  return nb::cast(
      PythonWork(comm, *std::move(pending), std::move(outcome), has_future));
}

void FinishAllWork() {
  exiting = true;
  std::vector<PythonCommunicator> all;
  for (const auto& known : std::exchange(WithWork(), {})) {
    if (auto core = known.lock()) all.push_back({std::move(core)});
  }
  absl::Cleanup abort_all = [&] {
    WithoutGil([&] {
      for (auto& comm : all) comm.core->Abort("this rank's program has failed");
      for (auto& comm : all) comm.core->Synchronize().IgnoreError();
    });
  };
  if (PySys_GetObject("last_value") != nullptr) return;
  for (const PythonCommunicator& comm : all) {  // Ctrl-C raises from here.
    comm.Block([&] { comm.core->Synchronize().IgnoreError(); });
  }
  std::move(abort_all).Cancel();
}

void DefineWork(nb::module_& module) {
  nb::class_<PythonWork>(
      module, "Work",
      "A call with async_op=True. It finishes even if this is dropped.\n\n"
      "Until `wait` returns, the call's tensors must not change, nor those of "
      "its `out` be read.")
      .def("wait", &PythonWork::Wait,
           "The call's result, or its error. On a GPU it only makes the "
           "current stream wait. It may be called again.")
      .def("is_completed", &PythonWork::IsCompleted,
           "Whether the call has finished or failed, on a GPU too.")
      .def(
          "get_future",
          [](nb::handle self) {
            return FromPackage("_futures", "future_of")(self);
          },
          "A torch.futures.Future of the result, as a DDP hook returns. An "
          "error arrives as a RuntimeError that quotes it.\n\n"
          "Its callbacks hold up the communicator's later calls, so they must "
          "neither use it nor wait for those. On a GPU, and in a seeded "
          "simulation, this calls `wait` at once.")
      .def("_when_ended", &PythonWork::WhenEnded, nb::arg("callback"));
}

}  // namespace treecomm::python
