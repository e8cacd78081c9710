// OpenWorld() on a simulator whose transport has other traits, so that the
// conformance suite reaches the plans that other backends get.
// TREECOMM_TEST_VARIANT names them.

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "treecomm/backends/world.h"
#include "treecomm/sim/simulator.h"

namespace treecomm {
namespace {

class VariantWorld final : public World {
 public:
  explicit VariantWorld(const SimOptions& options) : options_(options) {}

  std::string_view backend() const override { return "sim"; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return kMaxSimulatedRanks; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& run) override {
    options_.communicator = run.communicator;
    return Simulate(run.ranks == 0 ? default_ranks() : run.ranks, function,
                    options_);
  }

 private:
  SimOptions options_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  const char* variable = std::getenv("TREECOMM_TEST_VARIANT");
  const std::string_view variant = variable == nullptr ? "" : variable;
  // No leaf is a message of its own, and the transport adds nothing. As on a
  // real backend, nothing checks a prepared or unchecked call.
  if (variant == "packed") {
    return std::make_unique<VariantWorld>(SimOptions{
        .audit = false,
        .traits = {.direct_bytes = int64_t{1} << 30, .summable_dtypes = 0}});
  }
  // Most leaves are, and the transport has NCCL's collectives.
  if (variant == "direct") {
    const uint32_t all = (uint32_t{1} << kNumDTypes) - 1;
    return std::make_unique<VariantWorld>(SimOptions{
        .traits = {.direct_bytes = 64,
                   .summable_dtypes = all & ~SimTraits::Bit(DType::kBool),
                   .has_all_gather = true,
                   .can_average = false}});
  }
  // NCCL's plans, for leaves and nodes that are small enough to test.
  if (variant == "nodes") {
    SimTraits traits = SimTraits::Nccl();
    traits.direct_bytes = 256;
    traits.ranks_per_node = 2;
    return std::make_unique<VariantWorld>(SimOptions{.traits = traits});
  }
  return absl::InvalidArgumentError(
      "TREECOMM_TEST_VARIANT must be packed, direct or nodes");
}

}  // namespace treecomm
