#include <mpi.h>

#include "treecomm/backends/mpi/mpi_backend.h"
#include "treecomm/python/native/plugin.h"

namespace treecomm::python {

void TreecommOpenMpi(const std::optional<int>& handle,
                     const absl::Duration& timeout,
                     absl::StatusOr<std::unique_ptr<Transport>>& result) {
  int running = 0;
  MPI_Initialized(&running);
  if (handle && running == 0) {
    result = absl::InvalidArgumentError(
        "the communicator is not of the MPI that treecomm has loaded");
    return;
  }
  result = CreateMpiTransport(handle ? MPI_Comm_f2c(*handle) : MPI_COMM_WORLD,
                              timeout);
}

}  // namespace treecomm::python
