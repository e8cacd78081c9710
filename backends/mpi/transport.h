// The Transport on MPI. It uses nonblocking sends and receives alone: unlike
// MPI's collectives, they can be given up when a deadline passes.

#ifndef TREECOMM_BACKENDS_MPI_TRANSPORT_H_
#define TREECOMM_BACKENDS_MPI_TRANSPORT_H_

#include <mpi.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/tuning.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::mpi {

// CreateMpiTransport, with a choice of tuning.
absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    MPI_Comm comm, absl::Duration timeout, const Tuning& tuning);

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_TRANSPORT_H_
