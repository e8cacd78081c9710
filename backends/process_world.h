// The World of a job that has a process for each rank, in host memory.

#ifndef TREECOMM_BACKENDS_PROCESS_WORLD_H_
#define TREECOMM_BACKENDS_PROCESS_WORLD_H_

#include <memory>

#include "treecomm/backends/world.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

// `all` connects the job's processes.
std::unique_ptr<World> CreateProcessWorld(std::unique_ptr<Transport> all);

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_PROCESS_WORLD_H_
