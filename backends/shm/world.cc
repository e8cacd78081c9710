#include "treecomm/backends/world.h"

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "treecomm/backends/process_world.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> all, CreateShmTransport());
  return internal::CreateProcessWorld(std::move(all));
}

}  // namespace treecomm
