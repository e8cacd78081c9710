// Options that may be a tree, which is a prefix of the input. A bad one raises.
// All of this needs the GIL.

#ifndef TREECOMM_PYTHON_NATIVE_OPTION_TREES_H_
#define TREECOMM_PYTHON_NATIVE_OPTION_TREES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "treecomm/core/tree/tree.h"
#include "treecomm/python/native/interpreter.h"

namespace treecomm::python {

// Descends one such option. It refuses one that is past a limit, as is one that
// contains itself, or the same container many times over.
class OptionWalk {
 public:
  explicit OptionWalk(nb::handle root) : root_(root) {}

  // False if `object` is not a container.
  bool ForEachChild(nb::handle object,
                    absl::FunctionRef<void(nb::handle)> visit);
  // Of the child that is being visited.
  const Path& path() const { return path_; }

 private:
  const nb::handle root_;
  Path path_;
  int64_t visited_ = 0;
};

// Calls `take` with each value, and its place.
void ForEachOptionValue(nb::handle option,
                        absl::FunctionRef<void(const Path&, nb::handle)> take);

// A tree of plain numbers and nulls, from any kind of number.
Tree ToNumbers(nb::handle option);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_OPTION_TREES_H_
