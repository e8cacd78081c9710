#include "treecomm/bench/harness/backend.h"

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/bench/harness/with_mpi.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/simulator.h"

namespace treecomm::bench {
namespace {

// The simulator without its audit, which would add a round to prepared calls.
class UnauditedSim final : public World {
 public:
  std::string_view backend() const override { return "sim"; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return kMaxSimulatedRanks; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    return Simulate(options.ranks == 0 ? default_ranks() : options.ranks,
                    function,
                    {.communicator = options.communicator, .audit = false});
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenBackend(std::string_view name) {
  if (name == "sim") return std::make_unique<UnauditedSim>();
  if (name == "mpi") return OpenMpi();
  TC_ASSIGN_OR_RETURN(std::unique_ptr<World> world, OpenWorld());
  if (!name.empty() && name != world->backend()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the backend '", name,
                     "' is not built in; there are sim, mpi and, with "
                     "--config=nccl, nccl"));
  }
  if (world->backend() == "sim") return OpenBackend("sim");
  return world;
}

}  // namespace treecomm::bench
