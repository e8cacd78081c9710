// An OpenWorld on which three processes and small trees take every path of a
// large job: chunks, waves, relayed broadcasts and slots in steps.

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/mpi_world.h"
#include "treecomm/backends/world.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return internal::mpi::OpenMpiWorld({.chunk_bytes = 30'001,
                                      .segment_bytes = 20'011,
                                      .branches = 1,
                                      .window = 4,
                                      .max_direct_ranks = 1,
                                      .direct_bytes = 4096});
}

}  // namespace treecomm
