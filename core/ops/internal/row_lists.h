// The lists that Lists::kRows takes for rows: those that no other list holds.

#ifndef TREECOMM_CORE_OPS_INTERNAL_ROW_LISTS_H_
#define TREECOMM_CORE_OPS_INTERNAL_ROW_LISTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/core/ops/lists.h"
#include "treecomm/core/protocol/shared_options.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

// Adds the option to those that ranks share, and checks it.
absl::Status AddListsOption(Lists lists, SharedOptions& shared);
// The same, where lists of rows cannot be written to an `out`.
absl::Status AddListsOption(Lists lists, const Tree* out,
                            SharedOptions& shared);

// The tree with one leaf in place of each list. ListIn gives that list back,
// and null for any other leaf.
Tree FoldLists(const Tree& tree);
const Tree* ListIn(const Leaf& leaf);

// The length of the first list in canonical order, or -1 without one. `name`
// gets its path.
int64_t FirstListLength(const Tree& tree, std::string& name);

// Fails unless every list has `length` entries. `whose` is as in CheckLength.
absl::Status CheckListLengths(const Tree& tree, int64_t length,
                              std::string_view whose);

// By leaf: the rank that has its entry, or -1 outside the lists. They have the
// split's length.
std::vector<int> OwnersOfLeaves(const Tree& tree, const SequenceSplit& split);

// The tree with only that rank's entries in its lists.
Tree KeepOwnEntries(const Tree& tree, const SequenceSplit& split, int rank);

// The whole list, from one that has the ranks' entries end to end.
Tree InOrderOfSplit(const Tree& list, const SequenceSplit& split);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_ROW_LISTS_H_
