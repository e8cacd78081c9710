// The extension module treecomm._core.

#include <algorithm>
#include <string_view>
#include <utility>

#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/backends.h"
#include "treecomm/python/native/invocation.h"
#include "treecomm/python/native/layouts.h"
#include "treecomm/python/native/reports.h"
#include "treecomm/python/native/splits.h"
#include "treecomm/python/native/trees.h"
#include "treecomm/python/native/work.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

void DefineCommunicator(nb::module_& module) {
  using Self = const PythonCommunicator&;
  CommunicatorType type(
      module, "Communicator",
      "One rank's handle on a group of ranks, from simulate, from_torch or "
      "from_mpi.\n\n"
      "Every rank calls the same collectives in the same order. One thread "
      "uses "
      "it at a time. The operations share these options:\n\n"
      "out: receive into these tensors, and return them.\n"
      "copy: never share memory with the input.\n"
      "check: if false, skip the agreement. Only the simulator then notices "
      "ranks that disagree.\n"
      "grad: if true, gradients flow, as those of the sum of the ranks' "
      "losses. Otherwise the result is detached.\n"
      "timeout: seconds or a timedelta, for this call. Past it the "
      "communicator "
      "closes.\n"
      "async_op: return a Work at once, and let the caller compute.",
      nb::is_weak_referenceable());
  // A copy of a model shares its communicator.
  type.def("__copy__", [](nb::handle self) { return self; })
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return self; });
  type.def_prop_ro(
          "rank", [](Self self) { return self.core->rank(); },
          "This rank's number, from 0.")
      .def_prop_ro(
          "size", [](Self self) { return self.core->size(); },
          "The number of ranks.")
      .def_prop_ro(
          "backend", [](Self self) { return MakeText(self.core->backend()); },
          "\"sim\", \"gloo\", \"mpi\" or \"nccl\".")
      .def_prop_ro(
          "neighbours",
          [](Self self) {
            nb::list ranks;
            for (const int rank : self.core->neighbours()) ranks.append(rank);
            return ranks;
          },
          "The other ranks that treecomm reaches through its own shared "
          "memory.")
      .def_prop_ro(
          "device",
          [](Self self) {
            const Location location = self.core->location();
            return MakeText(location.is_host() ? "cpu" : location.ToString());
          },
          "Where results are, as PyTorch names it.")
      .def_prop_ro(
          "closed", [](Self self) { return !self.core->status().ok(); },
          "Whether a timeout, a failure or `abort` has closed it.")
      .def_prop_rw(
          "timeout",
          [](Self self) {
            return absl::ToDoubleSeconds(self.core->options().timeout);
          },
          [](Self self, nb::handle timeout) {
            const absl::Duration duration = ToDuration(timeout);
            // Setting it waits for asynchronous calls.
            if (duration == self.core->options().timeout) return;
            self.Block([&] { self.core->set_timeout(duration); });
          },
          "The seconds that a call may wait. math.inf means for ever.")
      .def(
          "stats", [](Self self) { return MakeStats(self.core->stats()); },
          "What this rank has handed to its transport so far.")
      .def(
          "history", [](Self self) { return MakeText(self.core->History()); },
          "The latest 64 calls, a line each. Any thread may ask.")
      .def(
          "abort",
          [](Self self, const char* reason) {
            WithoutGil([&] { self.core->Abort(reason); });
          },
          "reason"_a = "abort was called",
          "Closes the communicator, and releases a call that is blocked. Any "
          "thread may call it.")
      .def(
          "release_memory",
          [](Self self) {
            WithoutGil([&] { self.core->device().ReleaseUnusedMemory(); });
          },
          "Gives the pooled memory of freed results back to the system.")
      .def("__repr__", [](Self self) {
        return MakeText(absl::StrCat(
            "<treecomm.Communicator: rank ", self.core->rank(), " of ",
            self.core->size(), " on ", self.core->backend(), ">"));
      });
  using internal::CommunicatorAccess;
  type.def("_latest_collective",
           [](Self self) {
             return CommunicatorAccess::LatestCollective(*self.core);
           })
      .def(
          "_latest_sent",
          [](Self self, int dst) {
            return CommunicatorAccess::LatestSent(*self.core, dst);
          },
          "dst"_a)
      .def(
          "_latest_received",
          [](Self self, int src) {
            return CommunicatorAccess::LatestReceived(*self.core, src);
          },
          "src"_a);
  DefineCollectives(type);
  DefineSequenceOperations(type);
  DefineShardedOperations(type);
  DefineTransfer(type);
}

// A run has no agreement to carry an error, so the other ranks learn of this
// one as the communicator closes.
void CheckStorage(const PythonPrepared& prepared) {
  if (std::ranges::none_of(prepared.storages, &HeldStorage::Moved) &&
      !(prepared.owners_moved && nb::cast<bool>(prepared.owners_moved()))) {
    return;
  }
  static constexpr std::string_view kWhy =
      "a tensor's storage was resized or moved, or its .data replaced, after "
      "the operation was prepared; prepare again after such a change";
  WithoutGil([&] { prepared.comm.core->Abort(kWhy); });
  Raise(absl::InvalidArgumentError(kWhy));
}

nb::object RunPrepared(nb::pointer_and_handle<PythonPrepared> self,
                       nb::handle timeout, bool async_op) {
  const PythonPrepared& prepared = *self.p;
  const Invocation call(prepared.comm, timeout,
                        async_op ? Form::kAsync : Form::kBlocking);
  call.RaiseIfRefused();
  CheckStorage(prepared);
  const auto run = [core = prepared.core.get(), timeout = call.timeout()](
                       Communicator&, CallSite site) {
    return core->Run(timeout, site);
  };
  if (!async_op) {
    call.Wait(run);
    return prepared.result;
  }
  // `owner` keeps `prepared` and its storages alive while the run is pending.
  return call.Call(
      run, [&prepared, owner = Share(nb::borrow(self.h))](
               const Converter&, std::monostate) { return prepared.result; });
}

void DefinePrepared(nb::module_& module) {
  nb::class_<PythonPrepared>(
      module, "Prepared",
      "An operation that has agreed once, and is bound to its tensors.")
      .def(
          "run", RunPrepared, nb::kw_only(), "timeout"_a = nb::none(),
          "async_op"_a = false,
          "Moves what the inputs now hold into `result`, and returns that. All "
          "ranks run it at the same point, which only the simulator checks.")
      .def_ro("result", &PythonPrepared::result,
              "What each run fills: `out`, or else tensors of its own.");
}

}  // namespace
}  // namespace treecomm::python

NB_MODULE(_core, module) {
  namespace python = treecomm::python;
  // Communicators and results may be alive at exit.
  nanobind::set_leak_warnings(false);
  module.doc() = "The native part of treecomm.";
  python::DefineTrees(module);
  python::DefineLayouts(module);
  python::DefineSplits(module);
  python::DefineCommunicator(module);
  python::DefinePrepared(module);
  python::DefineWork(module);
  python::DefineBackends(module);
  python::DefineReports(module);
  module.def("set_backward_of", python::SetBackwardOf, nanobind::arg("call"));
}
