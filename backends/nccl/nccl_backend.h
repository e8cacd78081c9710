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
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"

struct ncclComm;  // NOLINT(readability-identifier-naming): of ncclComm_t.

namespace treecomm {

struct NcclSystem {
  int gpus = 0;
  // The newest CUDA that the driver supports, and the CUDA that is linked in.
  // 12080 is 12.8.
  int driver_version = 0;
  int runtime_version = 0;
  int nccl_version = 0;  // 22809 is 2.28.9.

  // "8 GPUs, NCCL 2.28.9, CUDA runtime 13.0, driver for CUDA 13.0"
  std::string ToString() const;
};

// Loads NCCL and looks at this machine. Unavailable says what is missing or too
// old. Everything below does this first.
absl::StatusOr<NcclSystem> GetNcclSystem();

// The callbacks run on the thread that calls an operation, and are kept for as
// long as the communicator and those split from it.
struct NcclOptions {
  CommunicatorOptions communicator = {};

  // If unset: the launcher's local rank, the GPU of an ncclComm_t, or else the
  // calling thread's current GPU.
  std::optional<int> gpu = {};

  // The stream that work is ordered on, asked for at every use. If unset, the
  // default stream. When the answer changes, the new stream waits for the old.
  // Streams must outlive the communicator.
  std::function<void*(int gpu)> stream = {};

  // Replaces treecomm's pool. Returns memory aligned to 64 bytes, for use on
  // `stream`. treecomm drops it on any thread, maybe while work that uses it is
  // still on that stream, so it must be freed in stream order, as by PyTorch's
  // allocator or cudaFreeAsync.
  std::function<absl::StatusOr<std::shared_ptr<void>>(int gpu, int64_t bytes,
                                                      void* stream)>
      allocate = {};

  // Where a launcher's ranks meet: a path that all of them can write. If empty,
  // $TREECOMM_ID_FILE, or else a hidden file in the working directory.
  std::string id_file = {};
};

// From the rank variables of torchrun, mpirun or srun, and a shared file.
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
