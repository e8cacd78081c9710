#include "treecomm/core/tree/node_encoding.h"

namespace treecomm::internal {
namespace {

int TypeCode(const Node& node) {
  if (node.kind != NodeKind::kLeaf) return static_cast<int>(node.kind);
  return kFirstLeafCode + static_cast<int>(node.type.kind) +
         static_cast<int>(node.type.dtype);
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

}  // namespace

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
