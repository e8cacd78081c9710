#include "treecomm/core/protocol/encoded_tree.h"

#include <bit>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/schema.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

absl::Status BadLeaf(const Tree& tree, uint32_t leaf, std::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat("the leaf at ", NameOfLeaf(tree, leaf), " ", why));
}

// For a tensor that is not on the communicator's device.
absl::Status CheckElsewhere(const Tree& tree, LeafRef ref,
                            const InputRules& rules) {
  const Location location = TensorAt(tree, ref).location();
  if (location == Location::Nowhere()) {
    return BadLeaf(tree, ref.index, "is a spec, which has no elements");
  }
  if (location.is_host() && !rules.prepares) return absl::OkStatus();
  return BadLeaf(
      tree, ref.index,
      absl::StrCat("is on ", location.ToString(), ", but the communicator on ",
                   rules.device.ToString(),
                   location.is_host() ? "; to prepare, call ToDevice first"
                   : rules.device.is_host()
                       ? "; use the NCCL backend, or a host copy"
                       : ""));
}

absl::Status TooLarge(int64_t limit, std::string_view what) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the tree is past the limit of ", limit, " bytes of ", what));
}

// Of strings, before any is copied.
int64_t TextBytes(const Tree& tree, const StructureIndex& index) {
  size_t bytes = 0;
  for (LeafRef ref : index.values) {
    const Leaf& leaf = tree.leaves()[ref.index];
    if (const auto* text = leaf.get_if<std::string>()) bytes += text->size();
    if (const auto* data = leaf.get_if<Bytes>()) bytes += data->data.size();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

absl::Status EncodedTree::Read(const Tree& tree, const InputRules& rules) {
  TC_RETURN_IF_ERROR(tree.status());
  const StructureIndex& index = IndexOf(tree);
  tree_ = &tree;
  shapes_.Clear();
  values_.Clear();
  if (index.first_opaque && !rules.tensors_only) {
    const uint32_t leaf = *index.first_opaque;
    return BadLeaf(tree, leaf,
                   absl::StrCat("is an object of type ",
                                tree.leaves()[leaf].get_if<Opaque>()->type_name,
                                ", which cannot travel"));
  }
  if (!index.values.empty() && !rules.tensors_only) {
    if (rules.unchecked) {
      return BadLeaf(tree, index.values[0].index,
                     "is a plain value, which cannot travel with check=false");
    }
    if (TextBytes(tree, index) > kMaxMetadataBytes) {
      return TooLarge(kMaxMetadataBytes, "metadata");
    }
    EncodeValues(tree, values_);
  }

  PackedLayout layout;
  int64_t room = kMaxPayloadBytes;
  size_t elsewhere = 0;
  bool contiguous = true;
  const Leaf* const leaves = tree.leaves().data();
  const auto device = std::bit_cast<uint32_t>(rules.device);
  ShapeEncoder encoder(shapes_);
  for (LeafRef ref : index.tensors) {
    const Tensor& tensor = TensorAt(leaves, ref);
    if (std::bit_cast<uint32_t>(tensor.location()) != device) [[unlikely]] {
      TC_RETURN_IF_ERROR(CheckElsewhere(tree, ref, rules));
      ++elsewhere;
    }
    const int64_t size = tensor.num_bytes();
    if ((room -= size) < 0) [[unlikely]] {
      return TooLarge(kMaxPayloadBytes, "elements");
    }
    layout.Count(size);
    contiguous &= tensor.is_contiguous();
    encoder.Add(tensor);
  }
  encoder.Finish();
  if (index.encoding.size() + shapes_.size() + values_.size() >
      kMaxMetadataBytes) {
    return TooLarge(kMaxMetadataBytes, "metadata");
  }
  payload_bytes_ = layout.Finish();
  layout_ = layout;
  all_on_device_ = elsewhere == 0;
  all_on_host_ = rules.device.is_host() || elsewhere == index.tensors.size();
  all_contiguous_ = contiguous;
  return absl::OkStatus();
}

void EncodedTree::AddSchemaTo(OutgoingSlot& outgoing) const {
  outgoing.structure = &TreeAccess::shared_structure(*tree_);
  outgoing.shapes = shapes();
  outgoing.values = values();
  outgoing.header.payload_bytes = payload_bytes_;
}

void EncodedTree::Pack(std::byte* payload) const {
  PackedLayout layout = layout_;
  const Leaf* const leaves = tree_->leaves().data();
  for (LeafRef ref : IndexOf(*tree_).tensors) {
    const Tensor& tensor = TensorAt(leaves, ref);
    PackHostTensor(tensor, payload + layout.Place(tensor.num_bytes()));
  }
}

void NoteStrides(absl::Span<const Tree> trees, CallContext& call) {
  for (const Tree& tree : trees) {
    for (LeafRef ref : IndexOf(tree).tensors) {
      const Tensor& tensor = TensorAt(tree, ref);
      if (tensor.num_bytes() < call.topology().traits.direct_bytes) continue;
      const auto address = reinterpret_cast<uintptr_t>(tensor.data());
      if (!tensor.is_contiguous() || address % DTypeSize(tensor.dtype()) != 0) {
        return call.ForbidUncut();
      }
    }
  }
}

}  // namespace treecomm::internal
