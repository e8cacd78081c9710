// Communicators between the processes of one Linux machine, through shared
// memory. They need no MPI, no server and no file.
//
//   absl::StatusOr<Communicator> comm = CreateShmCommunicator();
//   if (!comm.ok()) ...
//   absl::StatusOr<Tree> mine = Broadcast(*comm, batch);
//
// The processes are of one user and in one network namespace. Where the system
// lacks what this needs, the error is Unavailable and says what.

#ifndef TREECOMM_BACKENDS_SHM_SHM_BACKEND_H_
#define TREECOMM_BACKENDS_SHM_SHM_BACKEND_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm {

// Of the processes that torchrun, mpirun, srun or //backends/shm:launch
// started. Every one calls this, within `options.timeout` of the others.
absl::StatusOr<Communicator> CreateShmCommunicator(
    const CommunicatorOptions& options = {});

// Of the `size` ranks that pass this `job`, which may be any text. It is free
// again once they have met.
absl::StatusOr<Communicator> CreateShmCommunicator(
    std::string_view job, int rank, int size,
    const CommunicatorOptions& options = {});

// The same two without a device: a transport for host memory, to serve as the
// control plane of a GPU backend.
absl::StatusOr<std::unique_ptr<Transport>> CreateShmTransport(
    absl::Duration timeout = CommunicatorOptions().timeout);
absl::StatusOr<std::unique_ptr<Transport>> CreateShmTransport(
    std::string_view job, int rank, int size,
    absl::Duration timeout = CommunicatorOptions().timeout);

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_SHM_SHM_BACKEND_H_
