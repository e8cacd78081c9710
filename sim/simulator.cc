#include "treecomm/sim/simulator.h"

#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/launch.h"

namespace treecomm {
namespace {

absl::StatusOr<std::optional<uint64_t>> SeedFromEnvironment() {
  const char* const text = std::getenv(internal::kSeedVariable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  if (uint64_t seed; absl::SimpleAtoi(text, &seed)) return seed;
  return absl::InvalidArgumentError(
      absl::StrCat(internal::kSeedVariable, " is \"", text,
                   "\", and must be an integer from 0 to 2^64 - 1"));
}

}  // namespace

absl::Status Simulate(int ranks,
                      absl::FunctionRef<absl::Status(Communicator&)> fn,
                      const SimOptions& options) {
  SimOptions chosen = options;
  if (!chosen.seed.has_value()) {
    TC_ASSIGN_OR_RETURN(chosen.seed, SeedFromEnvironment());
  }
  return internal::Launch(
      ranks,
      [&](internal::BareRank& rank) -> absl::Status {
        TC_ASSIGN_OR_RETURN(
            Communicator created,
            Communicator::Create(std::move(rank.transport), rank.device,
                                 options.communicator));
        auto comm = std::make_shared<Communicator>(std::move(created));
        rank.keep = comm;
        return fn(*comm);
      },
      chosen);
}

absl::Status SimulateSeeds(int ranks, int64_t count,
                           absl::FunctionRef<absl::Status(Communicator&)> fn,
                           const SimOptions& options) {
  if (count < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the count of seeds is ", count, ", and must be positive"));
  }
  SimOptions seeded = options;
  TC_ASSIGN_OR_RETURN(seeded.seed, SeedFromEnvironment());
  if (seeded.seed.has_value()) return Simulate(ranks, fn, seeded);
  for (int64_t i = 0; i < count; ++i) {
    seeded.seed = options.seed.value_or(0) + i;
    TC_RETURN_IF_ERROR(Simulate(ranks, fn, seeded));
  }
  return absl::OkStatus();
}

}  // namespace treecomm
