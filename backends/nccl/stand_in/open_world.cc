// OpenWorld() on a stand-in with a thread for each of eight GPUs. A run fails
// if it breaks a rule. TREECOMM_SEED in the environment seeds the schedule.

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/gpu_worlds.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

class StandInWorld final : public World {
 public:
  StandInWorld(std::unique_ptr<NcclStandIn> stand_in,
               std::unique_ptr<World> gpus)
      : stand_in_(std::move(stand_in)), gpus_(std::move(gpus)) {}

  std::string_view backend() const override { return gpus_->backend(); }
  int default_ranks() const override { return gpus_->default_ranks(); }
  int max_ranks() const override { return gpus_->max_ranks(); }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    absl::Status status = gpus_->Run(function, options);
    TC_RETURN_IF_ERROR(stand_in_->Check());
    return status;
  }

 private:
  std::unique_ptr<NcclStandIn> stand_in_;
  std::unique_ptr<World> gpus_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  NcclStandInOptions options;
  const char* seed = std::getenv("TREECOMM_SEED");
  if (seed != nullptr && *seed != '\0' &&
      !absl::SimpleAtoi(seed, &options.seed)) {
    return absl::InvalidArgumentError(
        absl::StrCat("TREECOMM_SEED is \"", seed, "\", which is not a number"));
  }
  auto stand_in = std::make_unique<NcclStandIn>(options);
  TC_ASSIGN_OR_RETURN(auto gpus, internal::gpu::OpenThreadWorld());
  return std::make_unique<StandInWorld>(std::move(stand_in), std::move(gpus));
}

}  // namespace treecomm
