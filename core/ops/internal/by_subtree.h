// Options that give some subtrees values of their own. The longest path wins.

#ifndef TREECOMM_CORE_OPS_INTERNAL_BY_SUBTREE_H_
#define TREECOMM_CORE_OPS_INTERNAL_BY_SUBTREE_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

template <typename T>
using BySubtree = std::vector<std::pair<Path, T>>;

// A path comes before those that it is a prefix of.
template <typename T>
std::vector<const std::pair<Path, T>*> SortedByPath(
    const BySubtree<T>& entries) {
  std::vector<const std::pair<Path, T>*> sorted;
  sorted.reserve(entries.size());
  for (const auto& entry : entries) sorted.push_back(&entry);
  std::sort(sorted.begin(), sorted.end(),
            [](const auto* a, const auto* b) { return *a < *b; });
  return sorted;
}

// The value for each leaf. `option` is its name, and `what` that of its values.
// Unless `may_lack`, a path that is not in the tree is an error.
template <typename T>
absl::StatusOr<std::vector<T>> ByLeaf(const Tree& tree, T others,
                                      const BySubtree<T>& entries,
                                      std::string_view option,
                                      std::string_view what, bool may_lack) {
  const Structure& structure = TreeAccess::structure(tree);
  std::vector<T> values(tree.leaves().size(), others);
  const std::pair<Path, T>* previous = nullptr;
  for (const auto* entry : SortedByPath(entries)) {
    const auto& [path, value] = *entry;
    if (previous != nullptr && previous->first == path &&
        previous->second != value) {
      return absl::InvalidArgumentError(
          absl::StrCat(option, " has two ", what, " for ", PathToString(path)));
    }
    previous = entry;
    const auto [node, depth] = structure.Descend(path);
    if (depth == path.size()) {
      std::fill_n(values.begin() + structure.nodes()[node].first_leaf,
                  structure.nodes()[node].num_leaves, value);
    } else if (!may_lack) {
      return absl::InvalidArgumentError(absl::StrCat(
          option, " names ", PathToString(path), ", which is not in the tree"));
    }
  }
  return values;
}

// For ranks to compare, in a form that does not depend on the entries' order.
template <typename T, typename Show>
std::string DescribeSubtrees(const BySubtree<T>& entries, Show show) {
  std::string text;
  ByteWriter exact;  // The text cuts long keys short.
  for (const auto* entry : SortedByPath(entries)) {
    absl::StrAppend(&text, text.empty() ? "" : " and ", show(entry->second),
                    " at ", PathToString(entry->first));
    for (const Key& key : entry->first) {
      if (key.text().size() > kMaxQuotedBytes) exact.Text(key.text());
    }
  }
  if (exact.size() > 0)
    absl::StrAppend(&text, " #", absl::Hex(FingerprintOf(exact.bytes()).low));
  return text;
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_BY_SUBTREE_H_
