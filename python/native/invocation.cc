#include "treecomm/python/native/invocation.h"

#include <algorithm>
#include <new>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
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

bool IsTracked(nb::handle tree) {
  static const nb::handle type = nb::type<Tracked>();
  return tree.type().is(type);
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
    if (!error.matches(PyExc_Exception)) CloseAndRethrow();
    refusal_.Update(internal::Annotate(option, Refuse(error)));
  } catch (const std::bad_alloc&) {
    refusal_.Update(
        absl::ResourceExhaustedError(absl::StrCat(option, ": out of memory")));
  }
}

void Invocation::CloseAndRethrow() const {
  WithoutGil(
      [this] { comm().Abort("this rank was interrupted before its call"); });
  throw;
}

Tree Invocation::Flatten(nb::handle tree, Use use) {
  try {
    return converter_.Flatten(tree, use);
  } catch (const nb::python_error&) {
    CloseAndRethrow();
  }
}

Lists Invocation::ToLists(nb::handle lists, int dim) {
  Lists chosen = Lists::kTree;
  if (lists.is_none()) {
    converter_.NoteLists();
  } else {
    Parse("lists", [&] { chosen = ToEnum<Lists>(lists, {"tree", "rows"}); });
  }
  converter_.SetRowDim(dim, chosen == Lists::kRows);
  return chosen;
}

bool Invocation::WantsGradients(nb::handle grad, nb::handle out) {
  grad_ = Grad::kNo;
  if (grad.is_none()) {
    if (out.is_none() && !prepares()) grad_ = Grad::kUnset;
    return false;
  }
  Parse("grad", [&] {
    if (!PyBool_Check(grad.ptr())) RaiseExpected("True, False or None", grad);
    if (grad.ptr() == Py_False) return;
    if (form_ != Form::kBlocking || !out.is_none()) {
      Raise(
          absl::InvalidArgumentError("gradients do not flow through `out`, "
                                     "`async_op` or a prepared operation"));
    }
    if (IsGradEnabled() && refusal_.ok()) grad_ = Grad::kYes;
  });
  return grad_ == Grad::kYes;
}

void Invocation::WarnOfTraps(const Tree& input) {
  if (grad_ == Grad::kUnset && converter_.needs_grad()) {
    grad_ = Grad::kNo;
    Parse("grad", [] {
      Warn(
          "a leaf requires grad, but the result is detached. Pass grad=True to "
          "let gradients flow, or grad=False if they should not.");
    });
  }
  if (converter_.HasListLikeRows(input)) {
    Parse("lists", [] {
      Warn(
          "a list has as many entries as the tensors have rows, but is not "
          "split or joined with them. Pass lists=\"rows\" if it should be, or "
          "else lists=\"tree\".");
    });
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
  return &kept().out.emplace(Flatten(out, Use::kInPlace));
}

const std::vector<Tree>* Invocation::Outs(nb::handle outs) {
  if (outs.is_none()) return nullptr;
  Parse("out", [&] {
    for (nb::handle out : OnePerRank(outs)) {
      kept().outs.push_back(Flatten(out, Use::kInPlace));
    }
  });
  return &kept().outs;
}

const Tree* Invocation::Shapes(nb::handle shapes) {
  if (shapes.is_none()) return nullptr;
  return &kept().shapes.emplace(Flatten(shapes, Use::kShapes));
}

Tree Invocation::Input(nb::handle tree, Use use) {
  if (!refusal_.ok()) [[unlikely]] {
    // Otherwise the message would have the error twice, for `out` too.
    if (kept().out) *kept().out = Tree();
    return Tree::Invalid(refusal_);
  }
  if ((grad_ == Grad::kNo || use == Use::kDifferentiable) && IsTracked(tree)) {
    tree = nb::cast<Tracked&>(tree).tree;
    use = Use::kTracked;
  }
  if (grad_ == Grad::kUnset) use = Use::kDifferentiable;
  Tree input = Flatten(tree, prepares() ? Use::kInPlace : use);
  WarnOfTraps(input);
  if (!refusal_.ok()) [[unlikely]]
    input = Tree::Invalid(refusal_);
  return input;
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
  return root == comm().rank() || IsTracked(tree) ? Input(tree) : Tree();
}

std::optional<Tree> Invocation::Differentiable(nb::handle tree, nb::handle out,
                                               bool may_lack) {
  Tree input = Input(tree, Use::kDifferentiable);
  if (!input.status().ok() || IsTracked(tree)) return input;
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
  if (!comm().location().is_host()) Flatten(bound.result, Use::kInPlace);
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
