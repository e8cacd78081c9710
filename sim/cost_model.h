// Estimates how long communication takes on a cluster of GPUs, from latencies
// and bandwidths. Its times are modelled, never measured.
//
//   CostModel model = CostModel::H100();
//   model.gpus_per_node = 4;
//   absl::Duration time = model.RoundTime(
//       64, [&](int from, int to) { return traffic[from][to]; });
//
// Rank r is on node r / gpus_per_node. Links are full duplex, a GPU uses its
// two links at once, and the fabric between nodes never congests. A plain
// value: any thread may read it.

#ifndef TREECOMM_SIM_COST_MODEL_H_
#define TREECOMM_SIM_COST_MODEL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm {

struct CostModel {
  struct Link {
    absl::Duration latency = {};  // Of one hop.
    double bytes_per_second = 0;  // Of one GPU, in each direction.
  };

  // Nodes of eight H100s on NVLink, with a 400 Gb/s adapter for each.
  // docs/simulator.md says where each figure comes from.
  static constexpr CostModel H100() {
    return {.gpus_per_node = 8,
            .within_node = {absl::Nanoseconds(750), 370e9},
            .between_nodes = {absl::Microseconds(5), 45e9},
            .launch = absl::Nanoseconds(4500),
            .per_message = absl::Microseconds(1),
            .host_wait = absl::Microseconds(10),
            .memory_bytes_per_second = 2.5e12};
  }

  // The methods below need a model for which this is OK.
  absl::Status Validate() const;

  // A round in which each rank sends each other one message of `bytes(from,
  // to)`, or none if that is zero. The time is the slowest rank's.
  absl::Duration RoundTime(
      int ranks, absl::FunctionRef<int64_t(int from, int to)> bytes) const;

  // One rank's batch, from when its last peer arrives. `group` has the world's
  // number for each rank of the communicator, and `rank` is an index into it.
  // Buffers are not looked at.
  absl::Duration BatchTime(absl::Span<const int> group, int rank,
                           absl::Span<const Transfer> batch) const;

  // A kernel that reads and writes `bytes` in all.
  absl::Duration KernelTime(int64_t bytes) const;

  int gpus_per_node = 0;
  Link within_node = {};
  Link between_nodes = {};
  // To start a batch or a kernel.
  absl::Duration launch = {};
  // For each message or collective of a batch but the first.
  absl::Duration per_message = {};
  // For the host to learn a result, as it must after a round of control.
  absl::Duration host_wait = {};
  double memory_bytes_per_second = 0;
};

}  // namespace treecomm

#endif  // TREECOMM_SIM_COST_MODEL_H_
