// What a list means to an operation that splits or joins rows.

#ifndef TREECOMM_CORE_OPS_LISTS_H_
#define TREECOMM_CORE_OPS_LISTS_H_

#include <cstdint>

namespace treecomm {

enum class Lists : uint8_t {
  // It is structure, like a tuple or a dict.
  kTree,
  // It has an entry for each row, and is split or joined as the tensors are.
  // Entries are any trees, and stay whole.
  kRows,
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_LISTS_H_
