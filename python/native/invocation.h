// One call of a communicator's method, from Python's arguments to its result.
//
//   const BroadcastOptions options = {.out = call.Out(out), ...};
//   return call.Run(Broadcast, PrepareBroadcast, call.Input(tree), options);
//
// A bad argument raises nothing on the way in. It turns the input into an
// invalid tree, so that every rank gets the error and none is left waiting.

#ifndef TREECOMM_PYTHON_NATIVE_INVOCATION_H_
#define TREECOMM_PYTHON_NATIVE_INVOCATION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "treecomm/core/ops/lists.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/python/native/arrays.h"
#include "treecomm/python/native/communicator.h"
#include "treecomm/python/native/interpreter.h"
#include "treecomm/python/native/trees.h"
#include "treecomm/python/native/work.h"

namespace treecomm::python {

// treecomm.Prepared.
struct PythonPrepared {
  PythonCommunicator comm;
  std::vector<HeldStorage> storages;
  std::shared_ptr<Prepared> core;
  nb::object result;
  nb::object owners_moved;  // Null, or a function that watches further tensors.
};

// How an operation was called.
enum class Form : uint8_t { kBlocking, kAsync, kPrepare };

// Makes an operation's value into its Python result.
struct Unflatten {
  nb::object operator()(const Converter& converter, const Tree& tree) const;
  // A list, or None for no trees.
  nb::object operator()(const Converter& converter,
                        absl::Span<const Tree> trees) const;
  // For an operation that returns only a status.
  nb::object operator()(const Converter&, std::monostate) const {
    return nb::none();
  }
};

inline absl::StatusOr<std::monostate> WithValue(absl::Status status) {
  if (!status.ok()) return status;
  return std::monostate();
}
template <typename T>
absl::StatusOr<T> WithValue(absl::StatusOr<T> value) {
  return value;
}

class Invocation {
 public:
  Invocation(const PythonCommunicator& comm, nb::handle timeout,
             Form form = Form::kBlocking);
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

  // `tree`, or else the invalid one that carries the error.
  Tree UnlessRefused(Tree tree) const {
    return refusal_.ok() ? std::move(tree) : Tree::Invalid(refusal_);
  }

  // At most one of these options may be set.
  Summation ToSummation(bool deterministic, bool fast_halves, bool any_order);

  // If `lists` is None, the input draws a warning if it seems to have lists of
  // rows along `dim`.
  Lists ToLists(nb::handle lists, int dim);

  // For an operation that has gradients only with grad=True: whether
  // treecomm._gradients_on_request is to run it. If `grad` is None, an input
  // that requires grad draws a warning. Call it before `Out`.
  bool WantsGradients(nb::handle grad, nb::handle out);

  // These are null for None, and last until the call has ended.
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
    return FromPackage(
        grad_ == Grad::kYes ? "_gradients_on_request" : "_autograd", operation)(
        nb::find(comm_), tree, std::forward<Options>(options)...,
        nb::arg("timeout") = timeout_object_);
  }

  // Calls `operation(comm, arguments..., site)` without the GIL, and returns
  // its value or raises its error.
  template <typename Operation, typename... Arguments>
  auto Wait(Operation operation, const Arguments&... arguments) const {
    std::optional<decltype(WithValue(operation(comm(), arguments..., site_)))>
        result;
    comm_.Block([&] {
      result.emplace(WithValue(operation(comm(), arguments..., site_)));
    });
    return Check(*std::move(result));
  }

  // Waits for the operation, and returns `finish(converter, value)`. With
  // async_op it returns a Work that does so, and copies all that it is given.
  template <typename Operation, typename Finish, typename... Arguments>
  nb::object Call(Operation operation, Finish finish,
                  const Arguments&... arguments) const {
    if (form_ != Form::kAsync) {
      return finish(converter_, Wait(operation, arguments...));
    }
    return StartWork(
        comm_,
        [operation, finish, arguments..., site = site_, kept = kept_,
         storages = ShareStorages(), converter = converter_](
            Communicator& comm) -> absl::StatusOr<MakeResult> {
          auto value = WithValue(operation(comm, arguments..., site));
          if (!value.ok()) return value.status();
          return [finish, converter, value = *std::move(value)] {
            return finish(converter, value);
          };
        },
        has_future_);
  }

  // Calls `run`, or `prepare` if this is a prepare_ method.
  template <typename RunFunction, typename PrepareFunction,
            typename... Arguments>
  nb::object Run(RunFunction run, PrepareFunction prepare,
                 const Arguments&... arguments) {
    if (!prepares()) return Call(run, Unflatten(), arguments...);
    using Value = decltype(Wait(run, arguments...));
    return Bind(Wait(prepare, arguments...),
                std::is_same_v<Value, std::vector<Tree>>);
  }

  // For an operation whose `finish` runs the user's code.
  void RefuseFutures() { has_future_ = false; }

  bool prepares() const { return form_ == Form::kPrepare; }
  nb::object Bind(Prepared prepared, bool tree_per_rank);

 private:
  // The trees that options point at.
  struct Kept {
    std::optional<Tree> out;
    std::optional<Tree> shapes;
    std::vector<Tree> outs;
  };

  enum class Grad : uint8_t { kNoOption, kUnset, kNo, kYes };

  Kept& kept();
  // Converter::Flatten. What ends the program, such as Ctrl-C, closes the
  // communicator.
  Tree Flatten(nb::handle tree, Use use);
  [[noreturn]] void CloseAndRethrow() const;
  void WarnOfTraps(const Tree& input);
  // Keeps the memory of the tensors so far, past an assignment to `.data`.
  SharedObject ShareStorages() const;

  const PythonCommunicator& comm_;
  const nb::handle timeout_object_;
  const Form form_;
  const CallSite site_;
  Timeout timeout_;
  bool has_future_ = true;
  Grad grad_ = Grad::kNoOption;

  absl::Status refusal_;
  Converter converter_;
  std::shared_ptr<Kept> kept_;  // Made on first use.
};

using CommunicatorType = nb::class_<PythonCommunicator>;

// Each has the forms of the one before it.
enum class Forms : uint8_t { kBlocking, kAlsoAsync, kAlsoPrepared };

// Defines the method `name`, and perhaps prepare_`name`. `extra` names the
// arguments of `method`, after which `timeout` and `async_op` are added.
template <typename... Arguments, typename... Extra>
void DefineOperation(CommunicatorType& type, const std::string& name,
                     Forms forms,
                     nb::object (*method)(Invocation&, Arguments...),
                     const char* doc, const Extra&... extra) {
  const auto define_blocking = [&](const std::string& as, Form form,
                                   const std::string& text) {
    type.def(
        as.c_str(),
        [method, form](const PythonCommunicator& comm, Arguments... arguments,
                       nb::handle timeout) {
          Invocation call(comm, timeout, form);
          return method(call, arguments...);
        },
        extra..., nb::arg("timeout") = nb::none(), text.c_str());
  };
  if (forms == Forms::kBlocking) {
    return define_blocking(name, Form::kBlocking, doc);
  }
  type.def(
      name.c_str(),
      [method](const PythonCommunicator& comm, Arguments... arguments,
               nb::handle timeout, bool async_op) {
        Invocation call(comm, timeout,
                        async_op ? Form::kAsync : Form::kBlocking);
        return method(call, arguments...);
      },
      extra..., nb::arg("timeout") = nb::none(), nb::arg("async_op") = false,
      doc);
  if (forms == Forms::kAlsoPrepared) {
    define_blocking(
        "prepare_" + name, Form::kPrepare,
        "Agrees once on this `" + name + "`, and binds it to its tensors.");
  }
}

// Those of core/ops/, in groups.
void DefineCollectives(CommunicatorType& type);
void DefineSequenceOperations(CommunicatorType& type);
void DefineShardedOperations(CommunicatorType& type);
void DefineTransfer(CommunicatorType& type);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_INVOCATION_H_
