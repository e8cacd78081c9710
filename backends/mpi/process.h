// MPI's start and end in this process, and the duplicates that are open
// between.

#ifndef TREECOMM_BACKENDS_MPI_PROCESS_H_
#define TREECOMM_BACKENDS_MPI_PROCESS_H_

#include <mpi.h>

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/mpi/private_comm.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal::mpi {

// Starts MPI unless it runs, and then also finalizes it at exit. Whoever
// finalizes it, every group is closed first.
absl::Status Start();

// Collective over `comm`. Calls Start.
absl::StatusOr<std::shared_ptr<PrivateComm>> OpenPrivateComm(
    MPI_Comm comm, const Deadline& deadline);

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_PROCESS_H_
