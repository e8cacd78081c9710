// Divides a communicator into smaller ones.
//
//   absl::StatusOr<std::optional<Communicator>> node =
//       Split(comm, comm.rank() / 8);
//
// Ranks of one colour form a group, ordered by key and then by their old rank.
// A rank with no colour gets none. The new communicator has this one's options
// and device, counters of its own, and may outlive it.

#ifndef TREECOMM_CORE_OPS_SPLIT_H_
#define TREECOMM_CORE_OPS_SPLIT_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/mesh.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm {

struct SplitOptions {
  int64_t key = 0;
  Timeout timeout = {};
};

absl::StatusOr<std::optional<Communicator>> Split(
    Communicator& comm, std::optional<int64_t> color,
    const SplitOptions& options = {}, CallSite site = {});

struct SplitAlongOptions {
  Timeout timeout = {};
};

// The ranks that differ from this one only along `mesh_dim`, in the mesh's
// order. A rank outside the mesh gets none. All must name one mesh and dim.
absl::StatusOr<std::optional<Communicator>> SplitAlong(
    Communicator& comm, const Mesh& mesh, int mesh_dim,
    const SplitAlongOptions& options = {}, CallSite site = {});

struct DuplicateOptions {
  Timeout timeout = {};
};

// The same ranks in the same order, for a second thread or for calls that need
// not keep their order with those on `comm`. If either fails, the other stays
// open. On NCCL, all ranks must still launch the calls of both in one order.
absl::StatusOr<Communicator> Duplicate(Communicator& comm,
                                       const DuplicateOptions& options = {},
                                       CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_SPLIT_H_
