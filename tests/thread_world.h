// A World whose ranks are threads, on a transport that users run in processes.

#ifndef TREECOMM_TESTS_THREAD_WORLD_H_
#define TREECOMM_TESTS_THREAD_WORLD_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

using OpenRank = std::function<absl::StatusOr<std::unique_ptr<Transport>>(
    int rank, int size)>;

// `start_run` is called once for each run, and each of up to 8 ranks then calls
// what it returned.
std::unique_ptr<World> CreateThreadWorld(std::string_view backend,
                                         std::function<OpenRank()> start_run);

}  // namespace treecomm::internal

#endif  // TREECOMM_TESTS_THREAD_WORLD_H_
