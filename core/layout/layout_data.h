// What meshes and layouts share between their copies.

#ifndef TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_
#define TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/layout.h"
#include "treecomm/core/layout/layouts.h"

namespace treecomm::internal {

struct MeshData {
  absl::Status status;
  Dims shape;
  Dims strides;  // Row-major.
  std::vector<int> ranks;
  std::vector<std::string> names;
  absl::flat_hash_map<int, int> index_of;
  int highest_rank = -1;
  Fingerprint fingerprint;
};

// Fails for a mesh that is invalid, or not within a communicator of `ranks`.
absl::Status CheckWithin(const Mesh& mesh, int ranks);

// A member is an index into a mesh's ranks. It is the sum, over mesh dims, of
// coordinate times stride, so the share of some dims in it is an offset.
int OffsetAlong(const Mesh& mesh, absl::Span<const int> dims, int member);

// Every offset along some mesh dims, in row-major order.
std::vector<int> AllOffsets(const Mesh& mesh, absl::Span<const int> dims);

struct LayoutData {
  absl::Status status;
  Mesh mesh;
  std::vector<Placement> placements;
  ShardOrder shard_order;
  Fingerprint fingerprint;
};

// At most one of the three forms is set.
struct LayoutsData {
  absl::Status status;
  std::optional<Layout> layout;
  Layouts::Function function;
  std::vector<std::pair<Key, Layouts>> children;  // Sorted by key.
  int depth = 0;
  // With no function anywhere, equal fingerprints give equal layouts.
  bool has_function = false;
  Fingerprint fingerprint;
};

// As ToString gives them, but without the names of mesh dims, which ranks need
// not share.
std::string CanonicalName(const Mesh& mesh);
std::string CanonicalName(const Layout& layout);

// Without its dim, which may be written in two ways.
Fingerprint FingerprintOfRule(const Shard& shard);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_LAYOUT_DATA_H_
