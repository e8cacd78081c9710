// A structure on the wire: the counts of its nodes and leaves, then each node
// in pre-order as
//
//   type     a byte: 0-2 dict, list, tuple; 3 + Leaf::Kind; 10 + DType.
//            0x80 is added if a tag follows, and 0x40 if a key does.
//   key      a varint 2 * length + 1 and the text, or 0 and eight bytes
//   tag      a varint length and the text
//   children a varint count, for a container

#ifndef TREECOMM_CORE_TREE_NODE_ENCODING_H_
#define TREECOMM_CORE_TREE_NODE_ENCODING_H_

#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/tree/node.h"

namespace treecomm::internal {

inline constexpr int kFirstLeafCode = 3;
inline constexpr int kFirstTensorCode =
    kFirstLeafCode + static_cast<int>(Leaf::Kind::kTensor);
inline constexpr int kHasKey = 0x40;
inline constexpr int kHasTag = 0x80;

void EncodeKey(const Key& key, ByteWriter& out);

std::string EncodeStructure(absl::Span<const Node> nodes);

// Of the nodes in `order`, without tags. Without `value_types`, all leaves that
// are not tensors count as null.
Fingerprint FingerprintNodes(absl::Span<const Node> nodes,
                             absl::Span<const uint32_t> order,
                             bool value_types);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_NODE_ENCODING_H_
