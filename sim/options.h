// How a simulated run behaves, and what it tells of itself. simulator.h has the
// functions that take these.
//
//   SimOptions options = {
//       .seed = 7, .faults = {{.kind = Fault::Kind::kKill, .rank = 2, .at =
//       5}}};

#ifndef TREECOMM_SIM_OPTIONS_H_
#define TREECOMM_SIM_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/tensor/dtype.h"
#include "treecomm/sim/cost_model.h"

namespace treecomm {

inline constexpr int kMaxSimulatedRanks = 4096;

// What the simulated transport says of itself, as in TransportTraits. Tests
// vary it to get the plans that other backends would.
struct SimTraits {
  static constexpr uint32_t Bit(DType dtype) {
    return uint32_t{1} << static_cast<int>(dtype);
  }

  // Those of the NCCL backend, on nodes of eight.
  static constexpr SimTraits Nccl() {
    SimTraits traits = {.direct_bytes = 1 << 20,
                        .has_all_gather = true,
                        .can_average = false,
                        .has_reduce_scatter = true,
                        .wants_few_transfers = true,
                        .reduces_by_levels = true,
                        .ranks_per_node = 8};
    traits.summable_dtypes |= Bit(DType::kI8) | Bit(DType::kU8) |
                              Bit(DType::kF16) | Bit(DType::kBF16);
    return traits;
  }

  int64_t direct_bytes = 4096;
  // Any but bool.
  uint32_t summable_dtypes = Bit(DType::kF32) | Bit(DType::kF64) |
                             Bit(DType::kI32) | Bit(DType::kI64) |
                             Bit(DType::kU32) | Bit(DType::kU64);
  bool has_all_gather = false;
  bool can_average = true;
  bool has_reduce_scatter = false;
  bool wants_few_transfers = false;
  bool reduces_by_levels = false;
  // Rank r of the world is on node r / ranks_per_node.
  int ranks_per_node = 1;
};

struct Fault {
  enum class Kind : uint8_t {
    // The rank comes late to a transport call.
    kDelay,
    // All its communicators close, in place of that call. Its function runs on,
    // and gets Aborted from every operation.
    kKill,
    // That call fails, which closes one communicator.
    kFailCall,
    // An allocation on its device is ResourceExhausted.
    kFailAllocation,
  };

  friend bool operator==(const Fault&, const Fault&) = default;

  // "kill rank 2 at transport call 5"
  std::string ToString() const;

  Kind kind = Kind::kDelay;
  int rank = 0;
  // Counts the rank's transport calls on all its communicators, or else its
  // allocations, from 0. A fault past the last never happens.
  int64_t at = 0;
  absl::Duration delay = {};  // For kDelay. Finite.
};

struct SimReport {
  // Set if the run was seeded.
  std::optional<uint64_t> seed = {};
  // The virtual time at which the last rank ended. Zero without a seed.
  absl::Duration modelled_time = {};
  // By rank.
  std::vector<int64_t> transport_calls = {};
  std::vector<int64_t> allocations = {};
  // Device memory that is still in use after the run: kept, or leaked.
  std::vector<int64_t> bytes_in_use = {};
  // Those that happened, by rank. They can be another run's script.
  std::vector<Fault> faults = {};
};

struct SimOptions {
  // With `= {}`, GCC 12 gives callers a false -Wmaybe-uninitialized.
  CommunicatorOptions communicator = CommunicatorOptions();
  // Whether to check unchecked and prepared calls too, at a round each. Turn it
  // off to measure or model them.
  bool audit = true;
  SimTraits traits = {};

  // Whether a waiting rank polls for a moment before it sleeps. It never does
  // if ranks outnumber cores. Turn it off to count instructions.
  bool spin = true;
  // A deadlock across communicators is no deadlock if another thread of one of
  // its ranks will yet make the missing call. It is reported once it has lasted
  // this long. Unset means at once if no thread that started during the run is
  // alive and all the calls are on ranks' own threads, and otherwise 10 s.
  std::optional<absl::Duration> thread_grace = {};

  // With a seed, ranks take turns in an order that it alone decides, and time
  // is virtual. A rank then calls treecomm only from its own thread and from
  // functions that it submits, and waits
  // for other ranks in no other way. Unset means the environment's
  // TREECOMM_SEED, if there is one.
  std::optional<uint64_t> seed = {};
  // Drives virtual time.
  CostModel cost_model = CostModel::H100();

  std::vector<Fault> faults = {};
  // The chance of a fault at each transport call and allocation. Needs a seed.
  double fault_rate = 0;

  // Filled in when the run ends, with or without an error. Not owned.
  SimReport* report = nullptr;
};

}  // namespace treecomm

#endif  // TREECOMM_SIM_OPTIONS_H_
