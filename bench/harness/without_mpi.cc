#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/bench/harness/with_mpi.h"

namespace treecomm::bench {

absl::StatusOr<std::unique_ptr<World>> OpenMpi() {
  return absl::FailedPreconditionError(
      "this program was built without MPI: put mpicc on PATH, set MPI_HOME, or "
      "run tools/mpi/install");
}

absl::StatusOr<std::unique_ptr<Flat>> CreateMpiFlat(int, int64_t) {
  return OpenMpi().status();
}

}  // namespace treecomm::bench
