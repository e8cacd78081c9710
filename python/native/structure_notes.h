// A walk over a Python tree writes down what it meets, which is far cheaper
// than building a Structure, and then finds the one that was built from equal
// notes.

#ifndef TREECOMM_PYTHON_NATIVE_STRUCTURE_NOTES_H_
#define TREECOMM_PYTHON_NATIVE_STRUCTURE_NOTES_H_

#include <cstdint>
#include <string_view>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/tree/structure.h"

namespace treecomm::python {

// A leaf's tag says what it arrives as. PyTorch tensors, like C++'s, have none.
enum class LeafTag : uint8_t { kNone, kNumpy, kNumpyScalar, kRequiresGrad };
inline constexpr std::string_view kLeafTags[] = {"", "numpy", "numpy scalar",
                                                 "grad"};

constexpr std::string_view TextOfTag(LeafTag tag) {
  return kLeafTags[static_cast<int>(tag)];
}

// A node is a Step; then in a dict its key, as a 1 and text or a 0 and an
// int64; then for a container its tag, its children, and a Step of kind kClose.
struct Step {
  NodeKind kind;
  internal::LeafType type;
  LeafTag tag;
};
static_assert(sizeof(Step) == 4);
inline constexpr auto kClose = static_cast<NodeKind>(0xff);

// Invalid for notes that pass a limit, which may end there. The GIL guards the
// cache.
internal::StructurePtr StructureOf(internal::ByteSpan notes);

}  // namespace treecomm::python

#endif  // TREECOMM_PYTHON_NATIVE_STRUCTURE_NOTES_H_
