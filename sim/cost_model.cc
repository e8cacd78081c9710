#include "treecomm/sim/cost_model.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

namespace treecomm {
namespace {

using Kind = Transfer::Kind;

// What a batch asks of one link.
struct Load {
  absl::Duration Time(double bytes_per_second) const {
    return absl::Seconds(std::max(in, out) / bytes_per_second);
  }

  double in = 0;
  double out = 0;
};

// The link that a group's collectives see: a ring within each node, and a tree
// between nodes that uses the adapters of all its GPUs there.
CostModel::Link CollectiveLink(const CostModel& model,
                               absl::Span<const int> group) {
  std::vector<int> on_node(
      *std::max_element(group.begin(), group.end()) / model.gpus_per_node + 1);
  for (int rank : group) ++on_node[rank / model.gpus_per_node];
  std::erase(on_node, 0);
  const auto [fewest, most] =
      std::minmax_element(on_node.begin(), on_node.end());
  const auto levels = static_cast<int>(std::bit_width(on_node.size() - 1));
  CostModel::Link link = {(*most - 1) * model.within_node.latency +
                              levels * model.between_nodes.latency,
                          model.within_node.bytes_per_second};
  if (on_node.size() > 1) {
    const double adapters = *fewest * model.between_nodes.bytes_per_second;
    link.bytes_per_second =
        *most == 1 ? adapters : std::min(link.bytes_per_second, adapters);
  }
  return link;
}

}  // namespace

absl::Status CostModel::Validate() const {
  if (gpus_per_node < 1) {
    return absl::InvalidArgumentError(
        "a cost model needs at least one GPU per node");
  }
  for (double rate :
       {within_node.bytes_per_second, between_nodes.bytes_per_second,
        memory_bytes_per_second}) {
    if (!(rate >= 1)) {
      return absl::InvalidArgumentError(
          "a cost model's bandwidths must be at least a byte per second");
    }
  }
  for (absl::Duration time : {within_node.latency, between_nodes.latency,
                              launch, per_message, host_wait}) {
    if (time < absl::ZeroDuration() || time == absl::InfiniteDuration()) {
      return absl::InvalidArgumentError(
          "a cost model's times must be finite and not negative");
    }
  }
  return absl::OkStatus();
}

absl::Duration CostModel::RoundTime(
    int ranks, absl::FunctionRef<int64_t(int from, int to)> bytes) const {
  std::vector<int> group(std::max(ranks, 0));
  std::iota(group.begin(), group.end(), 0);
  absl::Duration slowest;
  std::vector<Transfer> batch;
  for (int rank : group) {
    batch.clear();
    for (int peer : group) {
      if (peer == rank) continue;
      if (const int64_t out = bytes(rank, peer); out > 0) {
        batch.push_back({.kind = Kind::kSend, .peer = peer, .bytes = out});
      }
      if (const int64_t in = bytes(peer, rank); in > 0) {
        batch.push_back({.kind = Kind::kRecv, .peer = peer, .bytes = in});
      }
    }
    slowest = std::max(slowest, BatchTime(group, rank, batch));
  }
  return slowest;
}

absl::Duration CostModel::BatchTime(absl::Span<const int> group, int rank,
                                    absl::Span<const Transfer> batch) const {
  if (batch.empty() || group.size() < 2) return absl::ZeroDuration();
  const auto size = static_cast<double>(group.size());
  Load near, far, shared;
  absl::Duration latency;
  int64_t sends = 0, receives = 0, collectives = 0;
  int passes = 1;
  for (const Transfer& transfer : batch) {
    const auto bytes = static_cast<double>(transfer.bytes);
    if (transfer.kind == Kind::kSend || transfer.kind == Kind::kRecv) {
      const bool is_near =
          group[transfer.peer] / gpus_per_node == group[rank] / gpus_per_node;
      const bool is_send = transfer.kind == Kind::kSend;
      Load& load = is_near ? near : far;
      (is_send ? load.out : load.in) += bytes;
      ++(is_send ? sends : receives);
      latency =
          std::max(latency, (is_near ? within_node : between_nodes).latency);
      continue;
    }
    ++collectives;
    if (transfer.kind == Kind::kBroadcast) {
      (transfer.peer == rank ? shared.out : shared.in) += bytes;
      continue;
    }
    double each_way = bytes;
    if (transfer.kind == Kind::kAllGather) each_way *= size - 1;
    if (transfer.kind == Kind::kAllReduce) {
      each_way *= 2 * (size - 1) / size;
      passes = 2;
    }
    shared.in += each_way;
    shared.out += each_way;
  }
  absl::Duration transit = std::max(near.Time(within_node.bytes_per_second),
                                    far.Time(between_nodes.bytes_per_second));
  if (collectives > 0) {
    const Link link = CollectiveLink(*this, group);
    latency = std::max(latency, passes * link.latency);
    transit += shared.Time(link.bytes_per_second);
  }
  const int64_t messages = std::max(sends, receives) + collectives;
  return launch + latency + (messages - 1) * per_message + transit;
}

absl::Duration CostModel::KernelTime(int64_t bytes) const {
  return launch +
         absl::Seconds(static_cast<double>(bytes) / memory_bytes_per_second);
}

}  // namespace treecomm
