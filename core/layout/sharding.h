// A layout or a split applied to one global shape: which ranks hold which
// boxes. It is all that the planner knows of either.

#ifndef TREECOMM_CORE_LAYOUT_SHARDING_H_
#define TREECOMM_CORE_LAYOUT_SHARDING_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/layout.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/layout/sequence_split.h"

namespace treecomm::internal {

// How one tensor dim is divided.
struct Axis {
  // A run of the dim, and the members that hold it.
  struct Cut {
    int64_t start;
    int64_t size;
    int64_t local_start;  // In their tensor.
    int offset;           // Theirs, along `mesh_dims`.
  };

  std::vector<int> mesh_dims;      // The one that splits first is first.
  std::vector<Fingerprint> rules;  // Equal ones split alike.
  std::vector<Cut> cuts;           // In order. None is empty.
  std::vector<int64_t> length_at;  // What a member holds, by its offset.
};

class Sharding {
 public:
  // Fails if the layout does not suit the shape.
  static absl::StatusOr<Sharding> Of(const Layout& layout, Shape shape);

  // Over `line`, a mesh of the split's ranks. `dim` is resolved, and has the
  // split's length.
  static Sharding Of(const SequenceSplit& split, const Mesh& line, Shape shape,
                     int dim);

  const Mesh& mesh() const { return layout_.mesh(); }
  absl::Span<const Placement> placements() const {
    return layout_.placements();
  }
  absl::Span<const Axis> axes() const { return axes_; }

  Dims LocalShape(int member) const;
  // The most elements that one member holds.
  int64_t LargestPart() const;

 private:
  explicit Sharding(Layout layout) : layout_(std::move(layout)) {}

  Layout layout_;
  std::vector<Axis> axes_;
};

// Makes each distinct sharding once, and keeps it.
class ShardingPool {
 public:
  absl::StatusOr<const Sharding*> Get(const Layout& layout, Shape shape);
  // A pool serves one split, whose length the shape has along `dim`.
  const Sharding* Get(const SequenceSplit& split, const Mesh& line, Shape shape,
                      int dim);

 private:
  absl::node_hash_map<std::pair<Fingerprint, Dims>, Sharding> shardings_;
};

// The mesh dims that shard each dim of a tensor, in the order of splitting.
absl::StatusOr<std::vector<std::vector<int>>> ShardingDims(const Layout& layout,
                                                           int ndim);

// Fails if a Partial of the layout cannot hold the dtype.
absl::Status CheckPartials(const Layout& layout, DType dtype);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_SHARDING_H_
