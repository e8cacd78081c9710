#include "treecomm/core/exec/result_layout.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

ResultLayout::ResultLayout(Schema schema, absl::Span<const int64_t> offsets)
    : schema_(std::move(schema)), offsets_(schema_.leaves().size()) {
  const int64_t* offset = offsets.data();
  for (LeafRef ref : IndexOf(schema_).tensors) offsets_[ref.index] = *offset++;
}

[[gnu::flatten]] Tree ResultLayout::Fill(const Buffer& block,
                                         Location location) const {
  const std::shared_ptr<const void> owner = block;
  std::byte* const start = block.get();
  const int64_t* offset = offsets_.data();
  std::vector<Leaf> leaves;
  leaves.reserve(offsets_.size());
  for (const Leaf& leaf : schema_.leaves()) {
    AssumeRoomIn(leaves);
    if (const auto* spec = leaf.get_if<Tensor>()) {
      leaves.emplace_back(std::in_place_type<Tensor>, TensorAccess::unchecked(),
                          *spec, start + *offset, location, owner);
    } else {
      leaves.emplace_back();
    }
    ++offset;
  }
  return TreeAccess::Make(TreeAccess::shared_structure(schema_),
                          std::move(leaves));
}

}  // namespace treecomm::internal
