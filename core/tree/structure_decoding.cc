#include "treecomm/core/tree/structure_decoding.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/node_encoding.h"

namespace treecomm::internal {
namespace {

Key ReadKey(ByteReader& in) {
  const uint64_t head = in.Varint();
  if (head == 0) return in.Fixed<int64_t>();
  return AsText(in.Raw(head / 2));
}

// The builder's depth limit bounds the recursion.
absl::Status ReadSubtree(ByteReader& in, bool has_key, uint64_t& nodes_left,
                         StructureBuilder& builder) {
  const int head = in.Fixed<uint8_t>();
  const int code = head & ~(kHasKey | kHasTag);
  if (nodes_left-- == 0 || has_key != ((head & kHasKey) != 0) ||
      code >= kFirstTensorCode + kNumDTypes ||
      code == kFirstLeafCode + static_cast<int>(Leaf::Kind::kOpaque)) {
    return Malformed("structure");
  }
  Key key = has_key ? ReadKey(in) : Key(0);
  const std::string_view tag = (head & kHasTag) != 0 ? in.Text() : "";
  if (code >= kFirstTensorCode) {
    builder.AddLeaf(
        {Leaf::Kind::kTensor, static_cast<DType>(code - kFirstTensorCode)},
        std::move(key), tag);
  } else if (code >= kFirstLeafCode) {
    builder.AddLeaf({static_cast<Leaf::Kind>(code - kFirstLeafCode)},
                    std::move(key), tag);
  } else {
    const auto kind = static_cast<NodeKind>(code);
    builder.Open(kind, std::move(key), tag);
    TC_RETURN_IF_ERROR(builder.status());
    for (uint64_t children = in.Varint(); children > 0; --children) {
      TC_RETURN_IF_ERROR(
          ReadSubtree(in, kind == NodeKind::kDict, nodes_left, builder));
    }
    builder.Close();
  }
  return in.ok() ? builder.status() : Malformed("structure");
}

}  // namespace

absl::Status Malformed(std::string_view what) {
  return absl::DataLossError(absl::StrCat("a peer sent a malformed ", what));
}

absl::StatusOr<StructurePtr> DecodeStructure(ByteSpan bytes) {
  ByteReader in(bytes);
  uint64_t nodes = in.Varint();
  const uint64_t leaves = in.Varint();
  if (nodes > kMaxNodes || leaves > kMaxLeaves ||
      bytes.size() > kMaxMetadataBytes) {
    return absl::ResourceExhaustedError("a peer sent a tree past the limits");
  }
  if (nodes > in.remaining()) return Malformed("structure");
  StructureBuilder builder;
  // The count is only a claim, and a node takes a hundred times its one byte.
  builder.Reserve(std::min<uint64_t>(nodes, 1024));
  TC_RETURN_IF_ERROR(ReadSubtree(in, false, nodes, builder));
  StructurePtr structure = builder.Finish();
  if (!in.done() || nodes != 0 || structure->root().num_leaves != leaves) {
    return Malformed("structure");
  }
  return structure;
}

}  // namespace treecomm::internal
