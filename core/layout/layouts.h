// Gives the tensors of a tree their layouts: one for all, a tree that is a
// prefix of it, or a function. The three forms nest.
//
//   Layouts all = rows;
//   Layouts by_key = Layouts::Dict({{"weight", rows}, {"bias", replicated}});
//   Layouts by_rule([&](const Path&, DType, int ndim) {
//     return ndim == 2 ? rows : replicated;
//   });
//
// A leaf that it does not reach has no layout. A key that the tree lacks is an
// error. It is an immutable value, cheap to copy.

#ifndef TREECOMM_CORE_LAYOUT_LAYOUTS_H_
#define TREECOMM_CORE_LAYOUT_LAYOUTS_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/layout/layout.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/core/tree/path.h"

namespace treecomm {

namespace internal {
struct LayoutsData;
}  // namespace internal

class Layouts {
 public:
  // Gets a tensor's path from the root of the whole tree. It is called on the
  // calling thread, perhaps more than once for a leaf.
  using Function = std::function<std::optional<Layout>(const Path& path,
                                                       DType dtype, int ndim)>;

  // No layout for any leaf.
  Layouts();
  Layouts(Layout layout);  // NOLINT(google-explicit-constructor)
  explicit Layouts(Function function);

  static Layouts Dict(std::vector<std::pair<Key, Layouts>> items);
  // For the first entries of a list or a tuple.
  static Layouts List(std::vector<Layouts> items);

  // For the core.
  const internal::LayoutsData& data() const { return *data_; }

 private:
  std::shared_ptr<const internal::LayoutsData> data_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_LAYOUT_LAYOUTS_H_
