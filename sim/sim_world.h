// The simulator as a World.

#ifndef TREECOMM_SIM_SIM_WORLD_H_
#define TREECOMM_SIM_SIM_WORLD_H_

#include <string_view>

#include "treecomm/backends/world.h"
#include "treecomm/sim/simulator.h"

namespace treecomm::internal {

class SimWorld final : public World {
 public:
  // `audit` is that of SimOptions.
  explicit SimWorld(bool audit) : audit_(audit) {}

  std::string_view backend() const override { return "sim"; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return kMaxSimulatedRanks; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    return Simulate(options.ranks == 0 ? default_ranks() : options.ranks,
                    function,
                    {.communicator = options.communicator, .audit = audit_});
  }

 private:
  const bool audit_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_SIM_WORLD_H_
