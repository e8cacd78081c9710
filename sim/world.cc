#include "treecomm/backends/world.h"

#include <memory>
#include <string_view>

#include "treecomm/sim/simulator.h"

namespace treecomm {
namespace {

class SimWorld final : public World {
 public:
  std::string_view backend() const override { return "sim"; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return kMaxSimulatedRanks; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    return Simulate(options.ranks == 0 ? default_ranks() : options.ranks,
                    function, {.communicator = options.communicator});
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return std::make_unique<SimWorld>();
}

}  // namespace treecomm
