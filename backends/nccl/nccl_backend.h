// Communicators on NCCL, for tensors in the memory of NVIDIA GPUs.
//
//   // Under torchrun, srun or mpirun, with a process per GPU:
//   absl::StatusOr<Communicator> comm = CreateNcclCommunicator();
//   if (!comm.ok()) ...
//   absl::StatusOr<Tree> mine = Broadcast(*comm, batch);
//
// Every rank starts in the same way, within the communicator's timeout of the
// others. Any thread may call. No CUDA or NCCL header is needed: a stream is a
// cudaStream_t, passed as void*. docs/nccl.md says more.

#ifndef TREECOMM_BACKENDS_NCCL_NCCL_BACKEND_H_
#define TREECOMM_BACKENDS_NCCL_NCCL_BACKEND_H_

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/options.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"

struct ncclComm;  // NOLINT(readability-identifier-naming): of ncclComm_t.

namespace treecomm {

// Loads NCCL and looks at this machine. Unavailable says what is missing or too
// old. Everything below does this first.
absl::StatusOr<NcclSystem> GetNcclSystem();

// From the rank variables of torchrun, mpirun or srun, and a shared file. If
// all ranks are on one machine they agree through shared memory, so that no
// call waits for the GPU.
absl::StatusOr<Communicator> CreateNcclCommunicator(
    const NcclOptions& options = {});

// From a transport for host memory, such as CreateMpiTransport's. It gives the
// ranks, and carries the agreement, so that no call waits for the GPU.
absl::StatusOr<Communicator> CreateNcclCommunicator(
    std::unique_ptr<Transport> control, const NcclOptions& options = {});

// From a callback that broadcasts NCCL's id: on rank 0 `id` holds it, and on
// the others it is to be filled. It is called once, even after a local failure.
// `control` is optional here and below, and must have the same ranks.
absl::StatusOr<Communicator> CreateNcclCommunicator(
    int rank, int size,
    absl::FunctionRef<absl::Status(absl::Span<std::byte> id)> share_id,
    const NcclOptions& options = {},
    std::unique_ptr<Transport> control = nullptr);

// From an idle ncclComm_t of the loaded NCCL. It works on a duplicate, so the
// caller may go on using `comm`, or destroy it. If `comm` is blocking, as by
// default, this has no deadline. If it has splitShare set, aborting either one
// aborts both.
absl::StatusOr<Communicator> CreateNcclCommunicator(
    ncclComm* comm, const NcclOptions& options = {},
    std::unique_ptr<Transport> control = nullptr);

// Calls `function` on a thread for each of `gpus`, or for every GPU if there
// are none. Each thread has its GPU current. Waits for the threads and for the
// work that they enqueued, and returns the first error, naming its rank.
absl::Status RunOnGpus(absl::Span<const int> gpus,
                       absl::FunctionRef<absl::Status(Communicator&)> function,
                       const NcclOptions& options = {});

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_NCCL_NCCL_BACKEND_H_
