#include "treecomm/backends/mpi/mpi_backend.h"

#include <mpi.h>

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/backends/mpi/transport.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {

absl::StatusOr<Communicator> CreateMpiCommunicator(
    MPI_Comm comm, const CommunicatorOptions& options) {
  TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                      CreateMpiTransport(comm, options.timeout));
  return Communicator::Create(std::move(transport), CreateHostDevice(),
                              options);
}

absl::StatusOr<std::unique_ptr<Transport>> CreateMpiTransport(
    MPI_Comm comm, absl::Duration timeout) {
  return internal::mpi::CreateTransport(comm, timeout, {});
}

}  // namespace treecomm
