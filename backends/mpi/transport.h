// The Transport on MPI: the point-to-point transport over a Group.

#ifndef TREECOMM_BACKENDS_MPI_TRANSPORT_H_
#define TREECOMM_BACKENDS_MPI_TRANSPORT_H_

#include <mpi.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/p2p/tuning.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::mpi {

// CreateMpiTransport, with a choice of tuning.
absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    MPI_Comm comm, absl::Duration timeout, const p2p::Tuning& tuning);

}  // namespace treecomm::internal::mpi

#endif  // TREECOMM_BACKENDS_MPI_TRANSPORT_H_
