#include "treecomm/python/native/backends.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "treecomm/backends/gloo/gloo_backend.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/communicator.h"
#include "treecomm/python/native/plugin.h"
#include "treecomm/python/native/torch_gloo.h"
#include "treecomm/python/native/work.h"
#include "treecomm/sim/simulator.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

struct PythonTrace {
  std::shared_ptr<Trace> core = std::make_shared<Trace>();
};

CommunicatorOptions ToOptions(nb::handle timeout, nb::handle staging_bytes,
                              nb::handle trace) {
  CommunicatorOptions options;
  if (!timeout.is_none()) options.timeout = ToDuration(timeout);
  if (!staging_bytes.is_none())
    options.staging_bytes = ToInteger(staging_bytes);
  if (!trace.is_none()) {
    options.trace = ToInstance<PythonTrace>(trace, "a Trace").core;
  }
  return options;
}

PythonCommunicator OnHost(std::unique_ptr<Transport> transport,
                          const CommunicatorOptions& options) {
  return {DestroyedWithoutGil(CheckWithoutGil([&] {
    return Communicator::Create(std::move(transport), CreateHostDevice(),
                                options);
  }))};
}

// A transport for host memory, until a communicator takes it.
struct HostTransport {
  std::shared_ptr<std::unique_ptr<Transport>> held;
  std::string shared_memory_failure;
};

HostTransport OpenGloo(nb::handle timeout, bool shared_memory, int rank,
                       int size, nb::object connect) {
  const std::shared_ptr<GlooLibrary> library =
      CreateTorchGloo(std::move(connect));
  HostTransport made;
  const GlooOptions options = {ToDuration(timeout),
                               shared_memory ? std::optional(0) : std::nullopt,
                               [&](const absl::Status& why) {
                                 made.shared_memory_failure = why.message();
                               }};
  made.held = DestroyedWithoutGil(CheckWithoutGil(
      [&] { return CreateGlooTransport(library, rank, size, options); }));
  return made;
}

// A plugin stays loaded. Global, since some MPIs load parts that look for them.
template <typename Function>
Function* LoadPlugin(const char* path, const char* name) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    Raise(absl::UnavailableError(
        absl::StrCat("cannot load the backend: ", dlerror())));
  }
  return reinterpret_cast<Function*>(function);
}

PythonCommunicator OpenMpi(const char* plugin, nb::handle handle,
                           const CommunicatorOptions& options) {
  const auto open =
      LoadPlugin<decltype(TreecommOpenMpi)>(plugin, "TreecommOpenMpi");
  std::optional<int> number;
  if (!handle.is_none()) number = ToInteger<int>(handle);
  absl::StatusOr<std::unique_ptr<Transport>> transport;
  WithoutGil([&] { open(number, options.timeout, transport); });
  return OnHost(Check(std::move(transport)), options);
}

// `share_id(bytes) -> bytes`, `current_stream() -> address`, and
// `allocate(bytes) -> (owner, address)`.
PythonCommunicator OpenNccl(const char* plugin,
                            const CommunicatorOptions& options, int rank,
                            int size, int gpu, nb::handle share_id,
                            nb::object current_stream, nb::object allocate,
                            HostTransport* control) {
  const auto open =
      LoadPlugin<decltype(TreecommOpenNccl)>(plugin, "TreecommOpenNccl");
  const auto share = [&](absl::Span<std::byte> id) -> absl::Status {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::bytes shared(share_id(nb::bytes(id.data(), id.size())));
      if (shared.size() != id.size()) RaiseExpected("NCCL's id", shared);
      std::memcpy(id.data(), shared.data(), id.size());
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      return absl::AbortedError(Capture(error));
    }
  };
  const auto get_memory = [allocate = Share(std::move(allocate))](
                              int, int64_t bytes,
                              void*) -> absl::StatusOr<std::shared_ptr<void>> {
    const nb::gil_scoped_acquire gil;
    FinishDrops();  // They may be the memory that is missing.
    try {
      const nb::object made = nb::handle(allocate.get())(bytes);
      return std::shared_ptr<void>(Share(made[0]),
                                   PyLong_AsVoidPtr(nb::object(made[1]).ptr()));
    } catch (const nb::python_error& error) {
      // Trying again would swallow what a signal's handler raised. PyTorch's
      // lack of memory is a RuntimeError.
      const bool may_retry = error.matches(PyExc_RuntimeError);
      return absl::Status(may_retry ? absl::StatusCode::kResourceExhausted
                                    : absl::StatusCode::kCancelled,
                          Capture(error));
    }
  };
  NcclRequest request = {
      rank,       size,
      gpu,        options,
      share,      [](int) { return StreamOfThisThread(); },
      get_memory, control != nullptr ? std::move(*control->held) : nullptr};
  absl::StatusOr<Communicator> comm;
  WithoutGil([&] { open(request, comm); });
  return {DestroyedWithoutGil(Check(std::move(comm))),
          std::move(current_stream)};
}

Fault ToFault(nb::handle fault) {
  return {ToEnum<Fault::Kind>(fault.attr("kind"), {"delay", "kill", "fail_call",
                                                   "fail_allocation"}),
          ToInteger<int>(fault.attr("rank")), ToInteger(fault.attr("at")),
          ToDuration(fault.attr("delay"))};
}

// `run(comm)` returns None, or else the text of its failure.
void RunSimulation(int ranks, nb::handle run, nb::handle seed,
                   nb::handle faults, double fault_rate, bool audit,
                   const CommunicatorOptions& communicator) {
  SimOptions options = {
      .communicator = communicator, .audit = audit, .fault_rate = fault_rate};
  if (uint64_t number = 0; nb::try_cast(seed, number)) {
    options.seed = number;
  } else if (!seed.is_none()) {
    RaiseExpected("a seed from 0 to 2**64 - 1", seed);
  }
  for (nb::handle fault : faults) options.faults.push_back(ToFault(fault));

  const char* const variable = std::getenv("TREECOMM_SEED");
  const bool seeded =
      options.seed.has_value() || (variable != nullptr && *variable != '\0');

  // Python may keep a communicator, closed, for longer than the run. The GIL
  // guards this list.
  std::vector<std::shared_ptr<Communicator>> comms;
  const auto run_rank = [&](Communicator& lent) -> absl::Status {
    PythonCommunicator comm = {.core = DestroyedWithoutGil(std::move(lent)),
                               .takes_turns = seeded};
    const nb::gil_scoped_acquire gil;
    comms.push_back(comm.core);
    try {
      const nb::object failure = run(std::move(comm));
      return failure.is_none() ? absl::OkStatus()
                               : absl::UnknownError(TextOf(failure));
    } catch (const nb::python_error& error) {
      return absl::InternalError(error.what());
    }
  };
  const auto abort_all = [&] {
    std::vector<std::shared_ptr<Communicator>> started;
    {
      const nb::gil_scoped_acquire gil;
      started = comms;
    }
    for (const auto& comm : started) comm->Abort("interrupted by Ctrl-C");
  };
  absl::Status status;
  Interruptibly([&] { status = Simulate(ranks, run_rank, options); },
                abort_all);
  Check(status);
}

}  // namespace

void DefineBackends(nb::module_& module) {
  nb::class_<PythonTrace>(
      module, "Trace",
      "A timeline of calls, for Perfetto or chrome://tracing. Ranks of one "
      "process may share one.")
      .def(nb::init<>())
      .def(
          "to_json",
          [](const PythonTrace& self) { return MakeText(self.core->ToJson()); },
          "The timeline in Chrome's trace event format.")
      .def(
          "write",
          [](const PythonTrace& self, nb::handle path) {
            const nb::bytes name(
                nb::module_::import_("os").attr("fsencode")(path));
            Check(self.core->Write({name.c_str(), name.size()}));
          },
          "path"_a, "Saves `to_json()` in a file.");

  nb::class_<CommunicatorOptions>(module, "Options",
                                  "What every way to a communicator takes.")
      .def(
          "__init__",
          [](CommunicatorOptions* self, nb::handle timeout,
             nb::handle staging_bytes, nb::handle trace) {
            new (self)
                CommunicatorOptions(ToOptions(timeout, staging_bytes, trace));
          },
          "timeout"_a.none(), "staging_bytes"_a.none(), "trace"_a.none())
      .def_prop_ro(
          "timeout",
          [](const CommunicatorOptions& self) {
            return absl::ToDoubleSeconds(self.timeout);
          },
          "In seconds.");

  module.def("simulate", RunSimulation, "ranks"_a, "run"_a, "seed"_a.none(),
             "faults"_a, "fault_rate"_a, "audit"_a, "options"_a);
  nb::class_<HostTransport>(module, "HostTransport",
                            "It serves one communicator.")
      .def_prop_ro(
          "shared_memory_failure",
          [](const HostTransport& self) {
            return MakeText(self.shared_memory_failure);
          },
          "Why setting that up failed on this machine, or else empty.")
      .def(
          "to_communicator",
          [](HostTransport& self, const CommunicatorOptions& options) {
            return OnHost(std::move(*self.held), options);
          },
          "options"_a, "One for tensors in host memory.");
  module.def("open_gloo", OpenGloo, "timeout"_a, "shared_memory"_a, "rank"_a,
             "size"_a, "connect"_a);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    const absl::Cleanup end_waits = [] { WithoutGil([] { EndGlooWaits(); }); };
    FinishAllWork();
  }));
  module.def("open_mpi", OpenMpi, "plugin"_a, "handle"_a.none(), "options"_a);
  module.def("open_nccl", OpenNccl, "plugin"_a, "options"_a, "rank"_a, "size"_a,
             "gpu"_a, "share_id"_a, "current_stream"_a, "allocate"_a,
             "control"_a.none());
}

}  // namespace treecomm::python
