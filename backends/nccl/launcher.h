// The ranks that torchrun, mpirun or srun started, and how they meet.

#ifndef TREECOMM_BACKENDS_NCCL_LAUNCHER_H_
#define TREECOMM_BACKENDS_NCCL_LAUNCHER_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal::gpu {

struct LaunchedRank {
  // The local rank's GPU, or the only one that the launcher left visible.
  absl::StatusOr<int> ChooseGpu(int gpus) const;

  int rank = 0;
  int size = 1;
  std::optional<int> local_rank = {};
  std::string id_file = {};
};

// Nothing if no launcher's variables are set. `lookup` is as getenv.
absl::StatusOr<std::optional<LaunchedRank>> ReadLauncher(
    absl::FunctionRef<const char*(const char*)> lookup);
absl::StatusOr<std::optional<LaunchedRank>> ReadLauncher();

// Gives every rank the `id` of rank 0, and leaves no file behind. Files that a
// job which crashed left at the same path do no harm.
absl::Status ShareThroughFile(const LaunchedRank& self, Deadline deadline,
                              UniqueId& id);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_LAUNCHER_H_
