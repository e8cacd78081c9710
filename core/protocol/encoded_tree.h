// This rank's input tree, checked, with its shapes and plain values encoded for
// a slot. It keeps its buffers from one tree to the next.

#ifndef TREECOMM_CORE_PROTOCOL_ENCODED_TREE_H_
#define TREECOMM_CORE_PROTOCOL_ENCODED_TREE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "absl/status/status.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/protocol/slot.h"
#include "treecomm/core/tensor/tensor_access.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

// What an operation accepts as input.
struct InputRules {
  Location device;
  // A prepared call reads its tensors in place, so they must be on the device.
  bool prepares = false;
  // Without an agreement, no plain value can travel.
  bool unchecked = false;
  // Leaves that are not tensors stay on their rank, and are not read.
  bool tensors_only = false;
};

class EncodedTree {
 public:
  // The rest is valid only if this is OK, and while `tree` lives.
  absl::Status Read(const Tree& tree, const InputRules& rules);

  const Tree& tree() const { return *tree_; }
  ByteSpan shapes() const { return shapes_.bytes(); }
  ByteSpan values() const { return values_.bytes(); }
  int64_t payload_bytes() const { return payload_bytes_; }
  bool all_on_host() const { return all_on_host_; }
  bool all_on_device() const { return all_on_device_; }
  bool all_contiguous() const { return all_contiguous_; }

  // Puts the tree's schema in a slot.
  void AddSchemaTo(OutgoingSlot& outgoing) const;

  // Packs host tensors in the order of PackedLayout.
  void Pack(std::byte* payload) const;

 private:
  const Tree* tree_ = nullptr;
  ByteWriter shapes_;
  ByteWriter values_;
  PackedLayout layout_;
  int64_t payload_bytes_ = 0;
  bool all_on_host_ = true;
  bool all_on_device_ = true;
  bool all_contiguous_ = true;
};

// Makes the call cut its tensors if a large one of these trees, which are
// inputs or outs, would need staging.
void NoteStrides(absl::Span<const Tree> trees, CallContext& call);

// Writes the elements of a host tensor in row-major order.
[[gnu::always_inline]] inline void PackHostTensor(const Tensor& tensor,
                                                  std::byte* dst) {
  const auto* src = static_cast<const std::byte*>(tensor.data());
  const int64_t bytes = tensor.num_bytes();
  // Small sizes are two fixed copies that may overlap, which spares a call.
  const auto both_ends = [&](auto size) {
    std::memcpy(dst, src, size);
    std::memcpy(dst + bytes - size, src + bytes - size, size);
  };
  if (!tensor.is_contiguous()) [[unlikely]] {
    TensorAccess::CopyElementsTo(tensor, dst);
  } else if (bytes > 32) {
    if (bytes <= 64) {
      both_ends(std::integral_constant<int, 32>());
    } else {
      std::memcpy(dst, src, bytes);
    }
  } else if (bytes >= 16) {
    both_ends(std::integral_constant<int, 16>());
  } else if (bytes >= 8) {
    both_ends(std::integral_constant<int, 8>());
  } else if (bytes >= 4) {
    both_ends(std::integral_constant<int, 4>());
  } else {
    std::copy_n(src, bytes, dst);
  }
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_ENCODED_TREE_H_
