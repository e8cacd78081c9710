#include "treecomm/bench/harness/backend.h"

#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/process_world.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/bench/harness/with_mpi.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/sim_world.h"

namespace treecomm::bench {

absl::StatusOr<std::unique_ptr<World>> OpenBackend(std::string_view name) {
  // An audit would add a round to prepared calls.
  if (name == "sim")
    return std::make_unique<internal::SimWorld>(/*audit=*/false);
  if (name == "shm") {
    TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> all, CreateShmTransport());
    return internal::CreateProcessWorld(std::move(all));
  }
  if (name == "mpi") return OpenMpi();
  TC_ASSIGN_OR_RETURN(std::unique_ptr<World> world, OpenWorld());
  if (!name.empty() && name != world->backend()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the backend '", name,
                     "' is not built in; there are sim, shm, mpi and, with "
                     "--config=nccl, nccl"));
  }
  if (world->backend() == "sim") return OpenBackend("sim");
  return world;
}

}  // namespace treecomm::bench
