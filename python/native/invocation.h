// One call of a communicator's method, from Python's arguments to its result.
//
//   const BroadcastOptions options = {.out = call.Out(out), ...};
//   return call.Run(Broadcast, PrepareBroadcast, call.Input(tree), options);
//
// A bad argument raises nothing on the way in. It turns the input into an
// invalid tree, so that every rank gets the error and none is left waiting.

#ifndef TREECOMM_PYTHON_NATIVE_INVOCATION_H_
#define TREECOMM_PYTHON_NATIVE_INVOCATION_H_

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/python/native/arrays.h"
#include "treecomm/python/native/interpreter.h"
#include "treecomm/python/native/trees.h"

namespace treecomm::python {

// Destroying a communicator can wait for other threads.
template <typename T>
std::shared_ptr<T> DestroyedWithoutGil(T value) {
  return {new T(std::move(value)), [](T* held) {
            if (PyGILState_Check() == 0) return delete held;
            WithoutGil([held] { delete held; });
          }};
}

// treecomm.Communicator.
struct PythonCommunicator {
  std::shared_ptr<Communicator> core;
  // On a GPU: gives PyTorch's current stream.
  nb::object current_stream;
};

// treecomm.Prepared.
struct PythonPrepared {
  PythonCommunicator comm;
  std::vector<HeldStorage> storages;
  std::shared_ptr<Prepared> core;
  nb::object result;
};

// What `current_stream` gave for the latest call on this thread. A backend
// reads it under its locks, where it must not wait for the GIL.
void* StreamOfThisThread();

class Invocation {
 public:
  Invocation(const PythonCommunicator& comm, nb::handle timeout,
             bool prepares = false);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;
  ~Invocation() { TakeCaptured(); }

  const PythonCommunicator& self() const { return comm_; }
  Communicator& comm() const { return *comm_.core; }
  Timeout timeout() const { return timeout_; }
  CallSite site() const { return site_; }
  Converter& converter() { return converter_; }

  // Runs what converts an option, and notes what it raises. Call it before the
  // functions below.
  void Parse(const char* option, absl::FunctionRef<void()> convert);
  // For a call with no tree to carry the error: raises it on this rank alone.
  void RaiseIfRefused() const { Check(refusal_); }

  // These are null for None, and last as long as this.
  const Tree* Out(nb::handle out);
  const std::vector<Tree>* Outs(nb::handle outs);
  const Tree* Shapes(nb::handle shapes);

  Tree Input(nb::handle tree, Use use = Use::kInput);
  std::vector<Tree> Inputs(nb::handle trees);
  // Where only the root's tree is looked at. A rank that refuses takes itself
  // for the root, so that its tree is looked at too.
  Tree InputOfRoot(nb::handle tree, int& root);
  // For an operation with gradients. Nothing if treecomm._autograd is to run
  // it.
  // With `may_lack`, that is also so for a tree with nulls or empty tensors, in
  // whose place other ranks may have tensors that require grad.
  std::optional<Tree> Differentiable(nb::handle tree, nb::handle out,
                                     bool may_lack = false);
  // That call. `options` are nanobind's keyword arguments.
  template <typename... Options>
  nb::object WithGradients(const char* operation, nb::handle tree,
                           Options&&... options) const {
    return FromPackage("_autograd", operation)(
        nb::find(comm_), tree, std::forward<Options>(options)...,
        nb::arg("timeout") = timeout_object_);
  }

  // Calls `operation(comm, arguments..., site)` without the GIL, and returns
  // its value or raises its error.
  template <typename Operation, typename... Arguments>
  auto Wait(Operation operation, const Arguments&... arguments) const {
    std::optional<decltype(operation(comm(), arguments..., site_))> result;
    Block([&] { result.emplace(operation(comm(), arguments..., site_)); });
    return Check(*std::move(result));
  }

  // Waits for `run`, or for `prepare` if this is a prepare_ method.
  template <typename RunFunction, typename PrepareFunction,
            typename... Arguments>
  nb::object Run(RunFunction run, PrepareFunction prepare,
                 const Arguments&... arguments) {
    if (!prepares_) return Result(Wait(run, arguments...));
    using Value = decltype(Wait(run, arguments...));
    return Bind(Wait(prepare, arguments...),
                std::is_same_v<Value, std::vector<Tree>>);
  }

  bool prepares() const { return prepares_; }
  nb::object Bind(Prepared prepared, bool tree_per_rank);

  nb::object Result(const Tree& tree) const;
  // A list, or None for no trees.
  nb::object Result(absl::Span<const Tree> trees) const;

 private:
  void Block(absl::FunctionRef<void()> body) const;

  const PythonCommunicator& comm_;
  const nb::handle timeout_object_;
  const bool prepares_;
  const CallSite site_;
  Timeout timeout_;
  absl::Status refusal_;
  Converter converter_;
  std::optional<Tree> out_;
  std::optional<Tree> shapes_;
  std::vector<Tree> outs_;
};

using CommunicatorType = nb::class_<PythonCommunicator>;

enum class Forms { kPlain, kAlsoPrepared };

// Defines the method `name`, and perhaps prepare_`name`. `extra` names the
// arguments of `method`, after which `timeout` is added.
template <typename... Arguments, typename... Extra>
void DefineOperation(CommunicatorType& type, const std::string& name,
                     Forms forms,
                     nb::object (*method)(Invocation&, Arguments...),
                     const char* doc, const Extra&... extra) {
  const std::string prepared_doc =
      "Agrees once on this `" + name + "`, and binds it to its tensors.";
  for (const bool prepares : {false, true}) {
    if (prepares && forms == Forms::kPlain) break;
    type.def((prepares ? "prepare_" + name : name).c_str(),
             [method, prepares](const PythonCommunicator& comm,
                                Arguments... arguments, nb::handle timeout) {
               Invocation call(comm, timeout, prepares);
               return method(call, arguments...);
             },
             extra..., nb::arg("timeout") = nb::none(),
             prepares ? prepared_doc.c_str() : doc);
  }
}

// Those of core/ops/, in two groups.
void DefineCollectives(CommunicatorType& type);
void DefineShardedOperations(CommunicatorType& type);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_INVOCATION_H_
