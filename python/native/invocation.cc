#include "treecomm/python/native/invocation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/arrays.h"

namespace treecomm::python {
namespace {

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

nb::object Unflatten::operator()(const Converter& converter,
                                 const Tree& tree) const {
  return converter.Unflatten(tree);
}

nb::object Unflatten::operator()(const Converter& converter,
                                 absl::Span<const Tree> trees) const {
  if (trees.empty()) return nb::none();
  nb::list all;
  for (const Tree& tree : trees) all.append(converter.Unflatten(tree));
  return all;
}

Invocation::Invocation(const PythonCommunicator& comm, nb::handle timeout,
                       Form form)
    : comm_(comm), timeout_object_(timeout), form_(form), site_(CallerSite()) {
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

Summation Invocation::ToSummation(bool deterministic, bool fast_halves,
                                  bool any_order) {
  if (deterministic + fast_halves + any_order > 1) {
    Parse(any_order ? "any_order" : "fast_halves", [&] {
      Raise(absl::InvalidArgumentError(
          deterministic ? "it cannot be combined with `deterministic`"
                        : "it cannot be combined with `fast_halves`"));
    });
  }
  return deterministic ? Summation::kDeterministic
         : fast_halves ? Summation::kFastHalves
         : any_order   ? Summation::kAnyOrder
                       : Summation::kDefault;
}

const Tree* Invocation::Out(nb::handle out) {
  // A receive has no other tree to carry a refusal.
  if (!refusal_.ok()) return &kept().out.emplace(Tree::Invalid(refusal_));
  if (out.is_none()) return nullptr;
  return &kept().out.emplace(converter_.Flatten(out, Use::kInPlace));
}

const std::vector<Tree>* Invocation::Outs(nb::handle outs) {
  if (outs.is_none()) return nullptr;
  Parse("out", [&] {
    for (nb::handle out : OnePerRank(outs)) {
      kept().outs.push_back(converter_.Flatten(out, Use::kInPlace));
    }
  });
  return &kept().outs;
}

const Tree* Invocation::Shapes(nb::handle shapes) {
  if (shapes.is_none()) return nullptr;
  return &kept().shapes.emplace(converter_.Flatten(shapes, Use::kShapes));
}

Tree Invocation::Input(nb::handle tree, Use use) {
  if (!refusal_.ok()) [[unlikely]] {
    // Otherwise the message would have the error twice, for `out` too.
    if (kept().out) *kept().out = Tree();
    return Tree::Invalid(refusal_);
  }
  return converter_.Flatten(tree, prepares() ? Use::kInPlace : use);
}

std::vector<Tree> Invocation::Inputs(nb::handle trees) {
  std::vector<Tree> all;
  Parse("trees", [&] {
    for (nb::handle tree : OnePerRank(trees)) all.push_back(Input(tree));
  });
  if (!refusal_.ok()) all.assign(comm().size(), Tree::Invalid(refusal_));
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
    const bool asks = may_lack && form_ == Form::kBlocking && out.is_none() &&
                      std::ranges::any_of(input.leaves(), IsLacking) &&
                      IsGradEnabled();
    if (!asks) return input;
  }
  if (form_ == Form::kAsync) {
    return Tree::Invalid(absl::InvalidArgumentError(
        "a leaf requires grad, and gradients do not flow through `async_op`; "
        "detach the tree, or leave `async_op` out"));
  }
  if (out.is_none()) return std::nullopt;
  return Tree::Invalid(absl::InvalidArgumentError(
      "a leaf requires grad, and gradients do not flow through `out`; detach "
      "the tree, or leave `out` out"));
}

nb::object Invocation::Bind(Prepared prepared, bool tree_per_rank) {
  PythonPrepared bound = {comm_, {}, DestroyedWithoutGil(std::move(prepared))};
  bound.result = tree_per_rank ? Unflatten()(converter_, bound.core->results())
                               : converter_.Unflatten(bound.core->result());
  // A GPU's results are views of PyTorch's storages, which can be resized too.
  if (!comm().location().is_host()) Input(bound.result);
  bound.storages = converter_.HoldStorage();
  return nb::cast(std::move(bound));
}

SharedObject Invocation::ShareStorages() const {
  using Storages = std::vector<HeldStorage>;
  try {
    return Share(nb::capsule(
        new Storages(converter_.HoldStorage()),
        [](void* held) noexcept { delete static_cast<Storages*>(held); }));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return nullptr;  // A leaf has no storage, so the call will move nothing.
  }
}

Invocation::Kept& Invocation::kept() {
  if (kept_ == nullptr) kept_ = std::make_shared<Kept>();
  return *kept_;
}

}  // namespace treecomm::python
