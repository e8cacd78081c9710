// The state that copies of a Layout share, and how a layout divides a tensor.

#ifndef TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_
#define TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_

#include <string>
#include <vector>

#include "treecomm/core/layout/layout.h"
#include "treecomm/core/layout/mesh_data.h"

namespace treecomm::internal {

struct LayoutData {
  absl::Status status;
  Mesh mesh;
  std::vector<Placement> placements;
  ShardOrder shard_order;
  Fingerprint fingerprint;
};

// A range of indices along one tensor dim, and the members that hold it.
struct DimRange {
  int64_t start;
  int64_t size;
  int64_t local_start;  // Where it starts in their local tensor.
  int offset;           // Theirs, along the mesh dims that shard the dim.
};

// For each tensor dim, the mesh dims that shard it, outermost first.
absl::StatusOr<std::vector<std::vector<int>>> ShardingDims(const Layout& layout,
                                                           int ndim);

// Divides a tensor dim over the mesh dims that shard it. Returns a range for
// each offset, empty ones too, in the order of the tensor.
absl::StatusOr<std::vector<DimRange>> DivideDim(const Layout& layout,
                                                absl::Span<const int> mesh_dims,
                                                int64_t length);

// Fails if a Partial of the layout cannot hold the dtype.
absl::Status CheckPartials(const Layout& layout, DType dtype);

// As ToString, but with the mesh's CanonicalName.
std::string CanonicalName(const Layout& layout);

// Covers a Shard's rule and sizes. Leaves out its dim, which may be negative.
Fingerprint FingerprintOfRule(const Shard& shard);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_
