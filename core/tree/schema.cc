#include "treecomm/core/tree/schema.h"

#include <algorithm>
#include <vector>

#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

namespace {

// Into leaves that are null. False if the bytes are malformed.
[[gnu::flatten]] bool DecodeSpecs(absl::Span<const LeafRef> tensors,
                                  ByteSpan shapes, Leaf* leaves) {
  ByteReader in(shapes);
  int64_t dims[kMaxDims];
  uint64_t total_bytes = 0;
  for (const LeafRef& ref : tensors) {
    const uint64_t ndim = in.Varint();
    if (ndim > kMaxDims) return false;
    // As in CountElements, a size of zero counts as one against the limit.
    uint64_t bound = DTypeSize(ref.type.dtype);
    uint64_t bytes = bound;
    for (uint64_t d = 0; d < ndim; ++d) {
      const uint64_t size = in.Varint();
      if (__builtin_mul_overflow(bound, std::max<uint64_t>(size, 1), &bound) ||
          bound > kMaxPayloadBytes) {
        return false;
      }
      bytes *= size;
      dims[d] = static_cast<int64_t>(size);
    }
    if ((total_bytes += bytes) > kMaxPayloadBytes) return false;
    SetNullLeaf(leaves[ref.index], TensorAccess::unchecked(), ref.type.dtype,
                Shape(dims, ndim), static_cast<int64_t>(bytes));
  }
  return in.done();
}

}  // namespace

Schema SchemaOf(const Tree& tree) {
  Schema schema = tree;
  for (LeafRef ref : IndexOf(schema).tensors) {
    Tensor& tensor = TensorAt(schema, ref);
    tensor = TensorAccess::SpecOf(tensor);
  }
  return schema;
}

void EncodeShapes(const Tree& tree, ByteWriter& out) {
  ShapeEncoder encoder(out);
  for (LeafRef ref : IndexOf(tree).tensors) encoder.Add(TensorAt(tree, ref));
  encoder.Finish();
}

void EncodeValue(const Leaf& leaf, ByteWriter& out) {
  if (const auto* number = leaf.get_if<double>()) {
    out.Fixed(*number);
  } else if (const auto* integer = leaf.get_if<int64_t>()) {
    out.Fixed(*integer);
  } else if (const auto* flag = leaf.get_if<bool>()) {
    out.Fixed(*flag);
  } else if (const auto* text = leaf.get_if<std::string>()) {
    out.Text(*text);
  } else if (const auto* bytes = leaf.get_if<Bytes>()) {
    out.Text(bytes->data);
  }
}

void EncodeValues(const Tree& tree, ByteWriter& out) {
  for (LeafRef ref : IndexOf(tree).values) {
    EncodeValue(tree.leaves()[ref.index], out);
  }
}

Leaf DecodeValue(Leaf::Kind kind, ByteReader& in) {
  switch (kind) {
    case Leaf::Kind::kBool:
      return in.Fixed<uint8_t>() != 0;
    case Leaf::Kind::kInt:
      return in.Fixed<int64_t>();
    case Leaf::Kind::kDouble:
      return in.Fixed<double>();
    case Leaf::Kind::kString:
      return in.Text();
    case Leaf::Kind::kBytes:
      return Bytes{std::string(in.Text())};
    default:
      return {};
  }
}

absl::StatusOr<Schema> DecodeSchema(StructurePtr structure, ByteSpan shapes,
                                    ByteSpan values) {
  const StructureIndex& index = structure->index();
  std::vector<Leaf> leaves(index.leaves.size());
  if (!DecodeSpecs(index.tensors, shapes, leaves.data())) {
    return Malformed("shape");
  }
  Schema schema = TreeAccess::Make(std::move(structure), std::move(leaves));
  TC_RETURN_IF_ERROR(DecodeValues(values, schema));
  return schema;
}

absl::Status DecodeValues(ByteSpan values, Tree& tree) {
  const StructureIndex& index = IndexOf(tree);
  ByteReader in(values);
  for (LeafRef ref : index.values) {
    TreeAccess::leaves(tree)[ref.index] = DecodeValue(ref.type.kind, in);
  }
  return in.done() && !index.first_opaque ? absl::OkStatus()
                                          : Malformed("value");
}

int64_t FootprintOf(const Schema& schema) {
  // Keys and tags stand in the nodes, and again in the encoding.
  return std::ssize(TreeAccess::structure(schema).nodes()) *
             int64_t{sizeof(Node) + sizeof(Leaf)} +
         2 * std::ssize(IndexOf(schema).encoding);
}

Fingerprint OutFingerprint(absl::Span<const Tree> trees) {
  ByteWriter out;
  for (const Tree& tree : trees) {
    out.Fixed(IndexOf(tree).out_fingerprint);
    EncodeShapes(tree, out);
  }
  return FingerprintOf(out.bytes());
}

}  // namespace treecomm::internal
