// Communicators on MPI, for processes whose tensors are in host memory.
//
//   absl::StatusOr<Communicator> comm = CreateMpiCommunicator();
//   if (!comm.ok()) ...
//   absl::StatusOr<Tree> mine = Broadcast(*comm, batch);
//
// If MPI is not running, these functions start it with MPI_THREAD_MULTIPLE, and
// it is finalized when the process exits. A program that starts MPI itself also
// finalizes it, which closes any communicator that is still open. Its thread
// level then limits which threads may use or destroy a communicator, but any
// thread may call Abort.

#ifndef TREECOMM_BACKENDS_MPI_MPI_BACKEND_H_
#define TREECOMM_BACKENDS_MPI_MPI_BACKEND_H_

#include <mpi.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm {

// Every rank of `comm` calls this, within `options.timeout` of the others. It
// works on a duplicate, so the caller may go on using `comm`, or free it.
absl::StatusOr<Communicator> CreateMpiCommunicator(
    MPI_Comm comm = MPI_COMM_WORLD, const CommunicatorOptions& options = {});

// The same without a device: a transport for host memory, to serve as the
// control plane of a GPU backend.
absl::StatusOr<std::unique_ptr<Transport>> CreateMpiTransport(
    MPI_Comm comm = MPI_COMM_WORLD,
    absl::Duration timeout = CommunicatorOptions().timeout);

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_MPI_MPI_BACKEND_H_
