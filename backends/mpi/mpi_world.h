// The World of the processes that an MPI launcher started.

#ifndef TREECOMM_BACKENDS_MPI_MPI_WORLD_H_
#define TREECOMM_BACKENDS_MPI_MPI_WORLD_H_

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/p2p/tuning.h"
#include "treecomm/backends/world.h"

namespace treecomm::internal::mpi {

// OpenWorld under a name of its own, for programs that have several backends.
absl::StatusOr<std::unique_ptr<World>> OpenMpiWorld(
    const p2p::Tuning& tuning = {});

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_MPI_WORLD_H_
