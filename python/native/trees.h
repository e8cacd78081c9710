// Python's containers as Trees and back. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_TREES_H_
#define TREECOMM_PYTHON_NATIVE_TREES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "treecomm/core/tree/tree.h"
#include "treecomm/python/native/arrays.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// What a tree is flattened for.
enum class Use : uint8_t {
  kInput,
  // An input of which it matters whether a leaf requires grad.
  kDifferentiable,
  // One whose leaves carry that in their tags, so that a rank that has no
  // tensor of its own learns it. Such leaves of the result require grad.
  kTracked,
  // An `out`, or the input of a prepared operation: no leaf may be copied.
  kInPlace,
  // Every tensor becomes a spec.
  kShapes,
  // Every leaf becomes null. LeafObjects has what they were.
  kObjects,
};

// The trees of one call. It knows which Python object each of their leaves came
// from, so that a result that is an input, or a part of one, can say so.
class Converter {
 public:
  Converter();

  // What cannot be flattened gives an invalid tree, not an exception, so that
  // the operation fails on every rank. Its leaves keep their objects alive.
  Tree Flatten(nb::handle object, Use use);
  // Makes later trees encode what treecomm/_values.py can, such as sets and
  // paths. Otherwise those are opaque: they stay on their rank, and cannot be
  // reduced.
  void EncodeValues() { encodes_values_ = values_travel_ = true; }
  // Makes later trees stop at the limit of text, as EncodeValues does too.
  void LimitText() { values_travel_ = true; }
  // For an operation on rows along `dim`. A NumPy array of strings or objects
  // is a list if lists are rows, or with EncodeValues in an operation that is
  // not on rows.
  void SetRowDim(int dim, bool lists_are_rows) {
    row_dim_ = dim;
    lists_are_rows_ = lists_are_rows;
  }
  // After NoteLists: whether a later tree, which is this one, had a list of
  // plain values that is as long as one of its tensors has rows.
  void NoteLists() { notes_lists_ = true; }
  bool HasListLikeRows(const Tree& tree) const;
  // Whether grad mode is on, and a differentiable tree had a leaf that needs
  // it.
  bool needs_grad() const { return needs_grad_; }
  // That of each PyTorch leaf so far.
  std::vector<HeldStorage> HoldStorage() const;
  // After one Flatten for Use::kObjects.
  nb::list LeafObjects() const;

  nb::object Unflatten(const Tree& tree) const;

 private:
  class Flattener;
  class Unflattener;

  // The leaves' owners share this, and each points at its own object.
  struct Objects {
    ~Objects();
    std::vector<PyObject*> all;
  };

  void NotePlainList(int64_t length);

  std::shared_ptr<Objects> objects_;
  bool needs_grad_ = false;
  bool tracks_ = false;
  bool encodes_values_ = false;
  bool values_travel_ = false;
  bool lists_are_rows_ = false;
  bool notes_lists_ = false;
  std::optional<int> row_dim_;
  std::set<int64_t> plain_list_lengths_;
};

// What treecomm._autograd wraps an input in, for Use::kTracked.
struct Tracked {
  nb::object tree;
};

// flatten, Structure, Refusal and Tracked.
void DefineTrees(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_TREES_H_
