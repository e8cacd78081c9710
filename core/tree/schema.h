// All of a tree but the elements of its tensors, and its form on the wire.
//
// The structure travels on its own, since it is cached. Shapes and values are
// in canonical order, so they do not depend on the order of keys:
//
//   shapes   for each tensor, a varint count of dims and a varint for each
//   values   a byte for a bool, eight for an int or a double, and a varint
//            length and the bytes for a string

#ifndef TREECOMM_CORE_TREE_SCHEMA_H_
#define TREECOMM_CORE_TREE_SCHEMA_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/tree/structure.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

// A tree whose tensors are specs. Giving them memory makes it a result, so a
// received tree is built once, and with no allocation per leaf.
using Schema = Tree;

Schema SchemaOf(const Tree& tree);

// Appends shapes one by one. Nothing else may use the writer until Finish.
class ShapeEncoder {
 public:
  explicit ShapeEncoder(ByteWriter& out) : out_(out) { Reserve(); }

  void Add(const Tensor& tensor) {
    if (next_ > last_start_) [[unlikely]] {
      Finish();
      Reserve();
    }
    const int ndim = tensor.ndim();
    *next_++ = std::byte(ndim);
    if (ndim == 0) return;
    for (int64_t size : tensor.shape()) next_ = PutVarint(size, next_);
  }

  void Finish() { out_.Commit(next_); }

 private:
  static constexpr size_t kMaxShapeBytes = 1 + kMaxDims * kMaxVarintBytes;

  void Reserve() {
    next_ = out_.Reserve(2 * kMaxShapeBytes);
    last_start_ = next_ + kMaxShapeBytes;
  }

  ByteWriter& out_;
  std::byte* next_ = nullptr;
  const std::byte* last_start_ = nullptr;
};

void EncodeShapes(const Tree& tree, ByteWriter& out);

// An opaque leaf adds nothing.
void EncodeValue(const Leaf& leaf, ByteWriter& out);
void EncodeValues(const Tree& tree, ByteWriter& out);

// Null for a kind that has no encoding.
Leaf DecodeValue(Leaf::Kind kind, ByteReader& in);

// Sets all the plain values of a tree.
absl::Status DecodeValues(ByteSpan values, Tree& tree);

// About what a schema takes in memory, for a cache's bound.
int64_t FootprintOf(const Schema& schema);

// Checks the bytes, and the limits, before anything is sized by them.
absl::StatusOr<Schema> DecodeSchema(StructurePtr structure, ByteSpan shapes,
                                    ByteSpan values);

// Equal for trees that can be one another's `out`.
Fingerprint OutFingerprint(absl::Span<const Tree> trees);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TREE_SCHEMA_H_
