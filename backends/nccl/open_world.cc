#include "treecomm/backends/nccl/gpu_worlds.h"
#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  TC_ASSIGN_OR_RETURN(const auto self, internal::gpu::ReadLauncher());
  return self.has_value() ? internal::gpu::OpenProcessWorld(*self)
                          : internal::gpu::OpenThreadWorld();
}

}  // namespace treecomm
