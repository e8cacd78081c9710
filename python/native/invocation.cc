#include "treecomm/python/native/invocation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/arrays.h"

namespace treecomm::python {
namespace {

thread_local void* stream_of_this_thread = nullptr;

nb::tuple OnePerRank(nb::handle trees) {
  if (!PyList_Check(trees.ptr()) && !PyTuple_Check(trees.ptr())) {
    RaiseExpected("a list with a tree for each rank", trees.type());
  }
  return nb::tuple(trees);
}

bool IsLacking(const Leaf& leaf) {
  const Tensor* tensor = leaf.get_if<Tensor>();
  return tensor != nullptr ? tensor->num_bytes() == 0 : leaf.is_null();
}

}  // namespace

void* StreamOfThisThread() { return stream_of_this_thread; }

Invocation::Invocation(const PythonCommunicator& comm, nb::handle timeout,
                       bool prepares)
    : comm_(comm),
      timeout_object_(timeout),
      prepares_(prepares),
      site_(CallerSite()) {
  if (!timeout.is_none()) {
    Parse("timeout", [&] { timeout_ = ToDuration(timeout); });
  }
}

void Invocation::Parse(const char* option, absl::FunctionRef<void()> convert) {
  try {
    convert();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refusal_.Update(
        absl::InvalidArgumentError(absl::StrCat(option, ": ", Capture(error))));
  }
}

const Tree* Invocation::Out(nb::handle out) {
  // A receive has no other tree to carry a refusal.
  if (!refusal_.ok()) return &out_.emplace(InvalidTree(refusal_));
  if (out.is_none()) return nullptr;
  return &out_.emplace(converter_.Flatten(out, Use::kInPlace));
}

const std::vector<Tree>* Invocation::Outs(nb::handle outs) {
  if (outs.is_none()) return nullptr;
  Parse("out", [&] {
    for (nb::handle out : OnePerRank(outs)) {
      outs_.push_back(converter_.Flatten(out, Use::kInPlace));
    }
  });
  return &outs_;
}

const Tree* Invocation::Shapes(nb::handle shapes) {
  if (shapes.is_none()) return nullptr;
  return &shapes_.emplace(converter_.Flatten(shapes, Use::kShapes));
}

Tree Invocation::Input(nb::handle tree, Use use) {
  if (!refusal_.ok()) [[unlikely]] {
    if (out_) *out_ = Tree();  // The error is told once.
    return InvalidTree(refusal_);
  }
  return converter_.Flatten(tree, prepares_ ? Use::kInPlace : use);
}

std::vector<Tree> Invocation::Inputs(nb::handle trees) {
  std::vector<Tree> all;
  Parse("trees", [&] {
    for (nb::handle tree : OnePerRank(trees)) all.push_back(Input(tree));
  });
  if (!refusal_.ok()) all.assign(comm().size(), InvalidTree(refusal_));
  return all;
}

Tree Invocation::InputOfRoot(nb::handle tree, int& root) {
  if (!refusal_.ok()) root = comm().rank();
  return root == comm().rank() ? Input(tree) : Tree();
}

std::optional<Tree> Invocation::Differentiable(nb::handle tree, nb::handle out,
                                               bool may_lack) {
  if (nb::isinstance<Tracked>(tree)) {
    return Input(nb::cast<Tracked&>(tree).tree, Use::kTracked);
  }
  Tree input = Input(tree, Use::kDifferentiable);
  if (!input.status().ok()) return input;
  if (!converter_.needs_grad()) {
    const bool asks = may_lack && !prepares_ && out.is_none() &&
                      std::ranges::any_of(input.leaves(), IsLacking) &&
                      IsGradEnabled();
    if (!asks) return input;
  }
  if (out.is_none()) return std::nullopt;
  return InvalidTree(absl::InvalidArgumentError(
      "a leaf requires grad, and gradients do not flow through `out`; detach "
      "the tree, or leave `out` out"));
}

nb::object Invocation::Bind(Prepared prepared, bool tree_per_rank) {
  PythonPrepared bound = {comm_, converter_.HoldStorage(),
                          DestroyedWithoutGil(std::move(prepared))};
  bound.result = tree_per_rank ? Result(bound.core->results())
                               : Result(bound.core->result());
  return nb::cast(std::move(bound));
}

nb::object Invocation::Result(const Tree& tree) const {
  return converter_.Unflatten(tree);
}

nb::object Invocation::Result(absl::Span<const Tree> trees) const {
  if (trees.empty()) return nb::none();
  nb::list all;
  for (const Tree& tree : trees) all.append(Result(tree));
  return all;
}

void Invocation::Block(absl::FunctionRef<void()> body) const {
  if (comm_.current_stream) {
    stream_of_this_thread = PyLong_AsVoidPtr(comm_.current_stream().ptr());
  }
  Interruptibly(body, [this] { comm().Abort("interrupted by Ctrl-C"); });
}

}  // namespace treecomm::python
