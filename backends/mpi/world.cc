#include "treecomm/backends/world.h"

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/mpi_world.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return internal::mpi::OpenMpiWorld();
}

}  // namespace treecomm
