#include "treecomm/core/runtime/stencil.h"

#include <memory>

#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

Stencil::Stencil(Schema schema, absl::Span<const int64_t> offsets)
    : schema_(std::move(schema)), offsets_(schema_.leaves().size()) {
  const int64_t* offset = offsets.data();
  for (LeafRef ref : IndexOf(schema_).tensors) offsets_[ref.index] = *offset++;
}

[[gnu::flatten]] Tree Stencil::Fill(const Buffer& block,
                                    Location location) const {
  const std::shared_ptr<const void> owner = block;
  std::byte* const start = block.get();
  const int64_t* offset = offsets_.data();
  std::vector<Leaf> leaves(offsets_.size());
  Leaf* next = leaves.data();
  for (const Leaf& leaf : schema_.leaves()) {
    if (const auto* spec = leaf.get_if<Tensor>()) {
      SetNullLeaf(*next, TensorAccess::unchecked(), *spec, start + *offset,
                  location, owner);
    }
    ++next;
    ++offset;
  }
  return TreeAccess::Make(TreeAccess::shared_structure(schema_),
                          std::move(leaves));
}

}  // namespace treecomm::internal
