// Python's containers as Trees and back. All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_TREES_H_
#define TREECOMM_PYTHON_NATIVE_TREES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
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
  void EncodeValues() { encodes_values_ = true; }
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

  std::shared_ptr<Objects> objects_;
  bool needs_grad_ = false;
  bool tracks_ = false;
  bool encodes_values_ = false;
};

// What treecomm._autograd wraps an input in, for Use::kTracked.
struct Tracked {
  nb::object tree;
};

// For trees of options. False if `object` is not a container.
bool ForEachChild(nb::handle object,
                  absl::FunctionRef<void(Key, nb::handle)> visit);

// Raises TypeError for anything but a str or an int.
Key ToKey(nb::handle key);
nb::object MakePath(const Path& path);

// flatten, Structure, Refusal and Tracked.
void DefineTrees(nb::module_& module);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_TREES_H_
