#include "treecomm/core/tree/structure_codec.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

constexpr int kFirstLeafCode = 3;
constexpr int kFirstTensorCode =
    kFirstLeafCode + static_cast<int>(Leaf::Kind::kTensor);
constexpr int kHasKey = 0x40;
constexpr int kHasTag = 0x80;

int TypeCode(const Node& node) {
  if (node.kind != NodeKind::kLeaf) return static_cast<int>(node.kind);
  return kFirstLeafCode + static_cast<int>(node.type.kind) +
         static_cast<int>(node.type.dtype);
}

Key ReadKey(ByteReader& in) {
  const uint64_t head = in.Varint();
  if (head == 0) return in.Fixed<int64_t>();
  return AsText(in.Raw(head / 2));
}

void WriteSubtree(absl::Span<const Node> nodes, uint32_t index, bool has_key,
                  ByteWriter& out) {
  const Node& node = nodes[index];
  out.Fixed(static_cast<uint8_t>(TypeCode(node) | (has_key ? kHasKey : 0) |
                                 (node.tag.empty() ? 0 : kHasTag)));
  if (has_key) EncodeKey(node.key, out);
  if (!node.tag.empty()) out.Text(node.tag);
  if (node.kind == NodeKind::kLeaf) return;
  out.Varint(node.num_children);
  for (uint32_t i = index + 1; i < index + node.num_nodes;
       i += nodes[i].num_nodes) {
    WriteSubtree(nodes, i, node.kind == NodeKind::kDict, out);
  }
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

void EncodeKey(const Key& key, ByteWriter& out) {
  if (key.is_text()) {
    out.Varint(2 * key.text().size() + 1);
    out.Raw(AsBytes(key.text()));
  } else {
    out.Varint(0);
    out.Fixed(key.number());
  }
}

std::string EncodeStructure(absl::Span<const Node> nodes) {
  ByteWriter out;
  out.Varint(nodes.size());
  out.Varint(nodes[0].num_leaves);
  WriteSubtree(nodes, 0, false, out);
  return std::string(AsText(out.bytes()));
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

Fingerprint FingerprintNodes(absl::Span<const Node> nodes,
                             absl::Span<const uint32_t> order,
                             bool value_types) {
  ByteWriter out;
  for (uint32_t i : order) {
    const int code = TypeCode(nodes[i]);
    const bool is_value = code >= kFirstLeafCode && code < kFirstTensorCode;
    out.Varint(is_value && !value_types ? kFirstLeafCode : code);
    out.Varint(nodes[i].num_children);
    EncodeKey(nodes[i].key, out);
  }
  return FingerprintOf(out.bytes());
}

}  // namespace treecomm::internal
