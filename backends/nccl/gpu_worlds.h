// The Worlds on NCCL.
//
// An NCCL communicator can take seconds to start, so one that a run leaves in
// good order on all ranks serves the next run of that size.

#ifndef TREECOMM_BACKENDS_NCCL_GPU_WORLDS_H_
#define TREECOMM_BACKENDS_NCCL_GPU_WORLDS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/nccl/options.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm::internal::gpu {

// A thread for each of `gpus`, or for every GPU if there are none.
absl::StatusOr<std::unique_ptr<World>> OpenThreadWorld(
    absl::Span<const int> gpus = {}, const NcclOptions& options = {});

// This process is one rank, and has its GPU current during a run.
absl::StatusOr<std::unique_ptr<World>> OpenProcessWorld(
    const LaunchedRank& self);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_GPU_WORLDS_H_
