// The steps that every way to start has in common.

#ifndef TREECOMM_BACKENDS_NCCL_STARTUP_H_
#define TREECOMM_BACKENDS_NCCL_STARTUP_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/nccl/gpu_device.h"
#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/nccl/options.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/backends/nccl/watched_comm.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm::internal::gpu {

// A vendor that is known to be usable.
struct Platform {
  static absl::StatusOr<Platform> Open();

  // InvalidArgument if there is no such GPU.
  absl::StatusOr<std::shared_ptr<GpuDevice>> OpenDevice(
      int gpu, const NcclOptions& options,
      absl::Span<const int> peers = {}) const;

  Vendor vendor;
  NcclSystem system;
};

// For messages, and for the deadline of all the steps together.
CallInfo StartCall(absl::Duration timeout);

absl::Status Annotate(std::string_view prefix, const absl::Status& status);

// Has rank 0 make an id, shares it, and joins the communicator. `share` is
// called even if this rank has no device, and is told so.
absl::StatusOr<std::shared_ptr<WatchedComm>> Join(
    const CallInfo& call, absl::StatusOr<std::shared_ptr<GpuDevice>> device,
    int rank, int size,
    absl::FunctionRef<absl::Status(const absl::Status& own, UniqueId&)> share);

absl::StatusOr<std::shared_ptr<WatchedComm>> JoinLaunched(
    LaunchedRank self, const NcclOptions& options);

// Every rank calls it. A control plane in shared memory if all are on one
// machine, and none has TREECOMM_SHM=0; else over MPI if the program links
// //backends/mpi:control; else null.
absl::StatusOr<std::unique_ptr<Transport>> OpenHostControl(
    const std::shared_ptr<WatchedComm>& comm, absl::Duration timeout);

// `control` may be null.
absl::StatusOr<Communicator> MakeCommunicator(
    std::shared_ptr<WatchedComm> comm, const CommunicatorOptions& options,
    std::unique_ptr<Transport> control = nullptr);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_STARTUP_H_
