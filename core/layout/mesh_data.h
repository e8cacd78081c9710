// The state that copies of a Mesh share, and index arithmetic on meshes.
//
// A "member" is an index into a mesh's ranks: the sum, over the mesh dims, of
// coordinate times stride. Its "offset" along some dims is the part of that sum
// that those dims give. In a 2 x 4 mesh, member 6 has offset 4 along dim 0 and
// offset 2 along dim 1. Offsets along different dims add up to a member.

#ifndef TREECOMM_CORE_LAYOUT_MESH_DATA_H_
#define TREECOMM_CORE_LAYOUT_MESH_DATA_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/mesh.h"

namespace treecomm::internal {

struct MeshData {
  absl::Status status;
  Dims shape;
  Dims strides;  // Row-major.
  std::vector<int> ranks;
  std::vector<std::string> names;
  absl::flat_hash_map<int, int> index_of;  // From rank to member.
  int highest_rank = -1;
  Fingerprint fingerprint;
};

// Fails for a mesh that is invalid, or not within a communicator of `ranks`.
absl::Status CheckWithin(const Mesh& mesh, int ranks);

int OffsetAlong(const Mesh& mesh, absl::Span<const int> dims, int member);

// Every offset along some mesh dims, in row-major order.
std::vector<int> AllOffsets(const Mesh& mesh, absl::Span<const int> dims);

// As ToString, but without the names of dims, on which ranks need not agree.
std::string CanonicalName(const Mesh& mesh);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_MESH_DATA_H_
