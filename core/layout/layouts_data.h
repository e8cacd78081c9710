// The state that copies of a Layouts share.

#ifndef TREECOMM_CORE_LAYOUT_LAYOUTS_DATA_H_
#define TREECOMM_CORE_LAYOUT_LAYOUTS_DATA_H_

#include <optional>
#include <utility>
#include <vector>

#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/layouts.h"

namespace treecomm::internal {

// At most one of `layout`, `function` and `children` is set.
struct LayoutsData {
  absl::Status status;
  std::optional<Layout> layout;
  Layouts::Function function;
  std::vector<std::pair<Key, Layouts>> children;  // Sorted by key.
  int depth = 0;
  // With no function anywhere, equal fingerprints give equal layouts.
  bool has_function = false;
  Fingerprint fingerprint;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_LAYOUTS_DATA_H_
