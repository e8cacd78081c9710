// Starts a thread for each rank, with a bare Transport and Device: the
// simulator below Communicator, for flat baselines and for tests of the
// transport.
//
//   absl::Status status = Launch(2, [](BareRank& rank) {
//     return rank.transport->Enqueue({.operation = "Flat"}, batch);
//   });

#ifndef TREECOMM_SIM_LAUNCH_H_
#define TREECOMM_SIM_LAUNCH_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/sim/options.h"

namespace treecomm::internal {

inline constexpr char kSeedVariable[] = "TREECOMM_SEED";

enum class Memory : uint8_t {
  kHost,
  // Each rank has a hollow device, and the data plane moves nothing.
  kHollow,
};

struct BareRank {
  std::unique_ptr<Transport> transport;
  std::shared_ptr<Device> device;
  // Whatever took the transport over. It is destroyed only after the other
  // ranks have been told how this one ended.
  std::shared_ptr<void> keep;
};

// As Simulate, but reads neither `options.communicator` nor the environment.
absl::Status Launch(int ranks, absl::FunctionRef<absl::Status(BareRank&)> fn,
                    const SimOptions& options = {},
                    Memory memory = Memory::kHost);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_LAUNCH_H_
