#include "treecomm/backends/world.h"

#include <memory>

#include "treecomm/sim/sim_world.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return std::make_unique<internal::SimWorld>(/*audit=*/true);
}

}  // namespace treecomm
