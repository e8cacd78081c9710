// Resolves two Layouts against a tree: the source and destination layout of
// each leaf.

#ifndef TREECOMM_CORE_LAYOUT_ASSIGNMENT_H_
#define TREECOMM_CORE_LAYOUT_ASSIGNMENT_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/layouts_data.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

struct Assignment {
  struct Ends {
    Layout src;
    Layout dst;
  };

  // Reads the keys of `tree`, and the dtype and ndim of its tensors. Checks
  // that each layout suits its leaf, and lies within `ranks`. A leaf that `dst`
  // does not reach gets `fallback`, if there is one.
  static absl::StatusOr<Assignment> Of(const Tree& tree, const Layouts& src,
                                       const Layouts& dst, int ranks,
                                       const Layout* fallback = nullptr);

  // Bytes of memory, for the bound of a cache.
  int64_t Footprint() const {
    return std::ssize(leaves) * int64_t{sizeof leaves[0]};
  }

  // By leaf. Empty for one that lacks a layout on either side.
  std::vector<std::optional<Ends>> leaves;
  // Does not depend on the order of keys.
  Fingerprint fingerprint;
};

// A cache key: covers all that Assignment::Of reads of a tree.
Fingerprint AssignmentKey(const Tree& tree);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_ASSIGNMENT_H_
