// An OpenWorld whose ranks are threads on the Gloo transport, over the
// stand-in. With TREECOMM_TEST_MACHINES set, they are dealt over machines that
// share memory.

#include "treecomm/backends/world.h"

#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/gloo/gloo_backend.h"
#include "treecomm/backends/gloo/tests/stand_in.h"
#include "treecomm/tests/thread_world.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  // They are of several sizes, and not runs of ranks.
  static constexpr int kMachineOfRank[] = {0, 1, 1, 0, 2, 0, 3, 2};
  const bool has_machines = std::getenv("TREECOMM_TEST_MACHINES") != nullptr;
  return internal::CreateThreadWorld("gloo", [=] {
    return [=, library = internal::gloo::CreateStandIn()](int rank, int size) {
      GlooOptions options = {CommunicatorOptions().timeout};
      if (has_machines) options.neighbourhood = kMachineOfRank[rank];
      return CreateGlooTransport(library, rank, size, options);
    };
  });
}

}  // namespace treecomm
