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
#include <limits>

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

  // A way to use the links. A batch takes the one that is fastest for it. The
  // defaults add nothing to the links' own figures.
  struct Protocol {
    static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

    // For a ring, or a tree.
    struct Costs {
      absl::Duration within_node = {};  // Added to the latency of each hop.
      absl::Duration between_nodes = {};
      double share = 1;  // Of the bandwidth.
    };

    absl::Duration start = {};  // Added to `launch`.
    Costs ring = {};            // Sends cost as one hop of this.
    Costs tree = {};
    // The least that any hop takes of a ring that crosses nodes.
    absl::Duration least_hop = {};
    // On the latency of an all-reduce around such a ring.
    double all_reduce_factor = 1;
    // In bytes a second, for a collective on one node, and on several.
    double most_within_node = kNoLimit;
    double most_between_nodes = kNoLimit;
    double largest_send = kNoLimit;  // In bytes.
  };

  // Nodes of eight H100s on NVLink, with a 400 Gb/s adapter for each.
  // docs/simulator.md says where each figure comes from.
  static constexpr CostModel H100();

  // The same with no charge for the host, as if it ran ahead of the GPU. Times
  // are then those for which the stream is busy.
  constexpr CostModel OnStream() const {
    CostModel model = *this;
    model.host_wait = {};
    model.host_within_node = {{}, Protocol::kNoLimit};
    model.host_between_nodes = model.host_within_node;
    return model;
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

  // The same for a round of control, until the host has the result.
  absl::Duration ControlTime(absl::Span<const int> group, int rank,
                             absl::Span<const Transfer> batch) const;
  bool has_host_control() const {
    return host_within_node.bytes_per_second > 0;
  }

  // A kernel that reads and writes `bytes` in all.
  absl::Duration KernelTime(int64_t bytes) const;

  int gpus_per_node = 0;
  Link within_node = {};
  Link between_nodes = {};
  // To start a batch or a kernel.
  absl::Duration launch = {};
  // For each message or collective of a batch but the first.
  absl::Duration per_message = {};
  // For the host to learn a result from the GPU.
  absl::Duration host_wait = {};
  double memory_bytes_per_second = 0;
  // If empty, there is one with the defaults. Not owned.
  absl::Span<const Protocol> protocols = {};
  // An all-reduce that the switch of one node adds up, on three GPUs or more:
  // its latency beside `launch`, and its share of the bandwidth. Zero for none.
  absl::Duration switch_sum_latency = {};
  double switch_sum_share = 0;
  // What carries control between the hosts. Zero if that goes over the GPUs.
  Link host_within_node = {};
  Link host_between_nodes = {};
};

namespace internal {

// NCCL's LL, LL128 and Simple, where the links have the latencies of LL.
inline constexpr CostModel::Protocol kNcclProtocols[] = {
    {.start = absl::Nanoseconds(2100),
     .ring = {.share = 0.5},
     .tree = {{}, absl::Nanoseconds(2300), 0.24},
     .least_hop = absl::Microseconds(1),
     .most_within_node = 141e9,
     .most_between_nodes = 20.4e9,
     .largest_send = 16 << 10},
    {.start = absl::Nanoseconds(9500),
     .ring = {absl::Nanoseconds(1300), absl::Nanoseconds(1300), 0.92},
     .tree = {absl::Nanoseconds(650), absl::Nanoseconds(5800), 0.86},
     .largest_send = 0},
    {.start = absl::Nanoseconds(3900),
     .ring = {absl::Nanoseconds(2800), absl::Nanoseconds(11'300)},
     .tree = {absl::Nanoseconds(3400), absl::Nanoseconds(11'300), 0.92},
     .all_reduce_factor = 1.4}};

}  // namespace internal

constexpr CostModel CostModel::H100() {
  return {.gpus_per_node = 8,
          .within_node = {absl::Nanoseconds(600), 370e9},
          .between_nodes = {absl::Nanoseconds(2700), 45e9},
          .launch = absl::Nanoseconds(4500),
          .per_message = absl::Microseconds(1),
          .host_wait = absl::Microseconds(10),
          .memory_bytes_per_second = 2.5e12,
          .protocols = internal::kNcclProtocols,
          .switch_sum_latency = absl::Nanoseconds(20'500),
          .switch_sum_share = 1.3,
          .host_within_node = {absl::Microseconds(3), 5e9},
          .host_between_nodes = {absl::Microseconds(50), 2e9}};
}

}  // namespace treecomm

#endif  // TREECOMM_SIM_COST_MODEL_H_
