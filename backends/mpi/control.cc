// Offers MPI to the NCCL backend, to agree over where a launcher's ranks are
// not all on one machine.

#include <mpi.h>

#include <cstdlib>
#include <memory>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/backends/mpi/transport.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

absl::StatusOr<std::unique_ptr<Transport>> OpenControl(int rank, int size,
                                                       absl::Duration timeout) {
  int running = 0;
  MPI_Initialized(&running);
  // Under another launcher, even one that mpirun started, starting MPI can
  // abort the process.
  const auto is_size = [&](const char* variable) {
    const char* const value = std::getenv(variable);
    return value != nullptr && value == absl::StrCat(size);
  };
  if (running == 0 && !is_size("OMPI_COMM_WORLD_SIZE") &&
      !is_size("PMI_SIZE")) {
    return nullptr;
  }
  TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                      CreateTransport(MPI_COMM_WORLD, timeout, {}));
  if (transport->size() != size) return nullptr;
  if (transport->rank() == rank) return transport;
  return absl::FailedPreconditionError(
      absl::StrCat("this process is rank ", rank, " to its launcher, but rank ",
                   transport->rank(), " to MPI"));
}

[[maybe_unused]] const bool kOffered =
    (open_mpi_control = OpenControl) != nullptr;

}  // namespace
}  // namespace treecomm::internal::mpi
