#include "treecomm/core/exec/result_layout.h"

#include <algorithm>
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

Tree ResultLayout::Fill(absl::Span<const Buffer> blocks,
                        absl::Span<const int64_t> starts,
                        Location location) const {
  const std::vector<std::shared_ptr<const void>> owners(blocks.begin(),
                                                        blocks.end());
  Tree tree = schema_;
  for (LeafRef ref : IndexOf(tree).tensors) {
    Tensor& tensor = TensorAt(tree, ref);
    const int64_t offset = offsets_[ref.index];
    const size_t block =
        std::ranges::upper_bound(starts, offset) - starts.begin();
    if (tensor.num_bytes() == 0) {
      TensorAccess::Bind(tensor, nullptr, location, nullptr);
    } else {
      TensorAccess::Bind(
          tensor,
          blocks[block].get() + (offset - (block > 0 ? starts[block - 1] : 0)),
          location, owners[block]);
    }
  }
  return tree;
}

}  // namespace treecomm::internal
