// How one tensor is spread over a mesh: a placement for each mesh dim.
//
//   Layout rows(mesh, {Shard{0}, Replicate{}});
//   Layout uneven(line, {Shard{.dim = 1, .sizes = {2, 3, 4, 5}}});
//   Layout fsdp_over_tp(mesh, {Shard{0}, Shard{0}}, {{0, {1, 0}}});
//
// A layout is an immutable value, cheap to copy. Bad arguments give an invalid
// one, whose status() says why; an operation that meets it fails so on every
// rank, and names the leaf.

#ifndef TREECOMM_CORE_LAYOUT_LAYOUT_H_
#define TREECOMM_CORE_LAYOUT_LAYOUT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/mesh.h"
#include "treecomm/core/tensor/reduce_op.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {

namespace internal {
struct LayoutData;
}  // namespace internal

// Every rank along the mesh dim has the same.
struct Replicate {
  friend bool operator==(Replicate, Replicate) = default;
};

enum class ShardRule : uint8_t {
  kChunk,     // Chunks of ceil(n / ranks), as in PyTorch: 5 on 4 is 2,2,1,0.
  kBalanced,  // 5 on 4 is 2,1,1,1.
};

// The ranks along the mesh dim have consecutive parts of a tensor dim.
struct Shard {
  friend bool operator==(const Shard&, const Shard&) = default;

  int dim = 0;  // A negative one counts from the back.
  ShardRule rule = ShardRule::kChunk;
  std::vector<int64_t> sizes = {};  // If given, in place of the rule.
};

// The tensor is the sum, mean, min or max of what the ranks along the mesh dim
// have. A mean refuses integers, and a sum bools. One layout may mix sums and
// means, but no other ops, since their order would matter.
struct Partial {
  friend bool operator==(Partial, Partial) = default;

  ReduceOp op = ReduceOp::kSum;
};

using Placement = std::variant<Replicate, Shard, Partial>;

// Mesh dims that shard one tensor dim nest left to right. This gives, for a
// tensor dim, those mesh dims in another order, the one that splits first
// first.
using ShardOrder = std::map<int, std::vector<int>>;

// The part of a tensor that one rank has.
struct Box {
  friend bool operator==(const Box&, const Box&) = default;

  Dims offset;
  Dims shape;
};

class Layout {
 public:
  Layout(Mesh mesh, std::vector<Placement> placements,
         ShardOrder shard_order = {});

  // Replicate on every dim of the mesh.
  static Layout Replicated(const Mesh& mesh);

  // For a function in Layouts that fails: the operation gets `error`.
  static Layout Invalid(const absl::Status& error);

  const absl::Status& status() const;

  const Mesh& mesh() const;
  absl::Span<const Placement> placements() const;
  const ShardOrder& shard_order() const;

  // What `rank` has of a tensor of this shape. Nothing outside the mesh.
  absl::StatusOr<std::optional<Box>> BoxOf(Shape global_shape, int rank) const;

  // "[Shard(0), Replicate] on Mesh(2 x 2, ranks 0-3)"
  std::string ToString() const;

  friend bool operator==(const Layout& a, const Layout& b);

  // For the core.
  const internal::LayoutData& data() const { return *data_; }

 private:
  std::shared_ptr<const internal::LayoutData> data_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_LAYOUT_LAYOUT_H_
