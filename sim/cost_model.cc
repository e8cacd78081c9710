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

using Protocol = CostModel::Protocol;

// The rings among which NCCL deals out the collectives of a batch.
constexpr int64_t kChannels = 16;

absl::Span<const Protocol> ProtocolsOf(const CostModel& model) {
  static constexpr Protocol kPlain[1] = {};
  return model.protocols.empty() ? kPlain : model.protocols;
}

// How a group lies on the nodes.
struct Spread {
  Spread(const CostModel& model, absl::Span<const int> group)
      : ranks(static_cast<int>(group.size())) {
    std::vector<int> on_node(std::ranges::max(group) / model.gpus_per_node + 1);
    for (int rank : group) ++on_node[rank / model.gpus_per_node];
    std::erase(on_node, 0);
    nodes = static_cast<int>(on_node.size());
    depth = static_cast<int>(std::bit_width(on_node.size() - 1));
    most_on_a_node = std::ranges::max(on_node);
    bytes_per_second = model.within_node.bytes_per_second;
    if (nodes == 1) return;
    const double adapters =
        std::ranges::min(on_node) * model.between_nodes.bytes_per_second;
    bytes_per_second =
        most_on_a_node == 1 ? adapters : std::min(bytes_per_second, adapters);
  }

  int ranks;
  int nodes;
  int depth;  // Of a binary tree of the nodes.
  int most_on_a_node;
  double bytes_per_second;  // Of a collective, which uses every adapter.
};

// The two parts of a time. Those of one batch wait for their latencies at once.
struct Cost {
  absl::Duration total() const { return latency + transit; }
  Cost Beside(const Cost& other) const {
    return {std::max(latency, other.latency), transit + other.transit};
  }

  absl::Duration latency = {};
  absl::Duration transit = {};
};

constexpr Cost kImpossible = {absl::InfiniteDuration()};

Cost Faster(const Cost& a, const Cost& b) {
  return b.total() < a.total() ? b : a;
}

// What one rank's batch asks for.
struct Demand {
  Demand(const CostModel& model, absl::Span<const int> group, int rank,
         absl::Span<const Transfer> batch) {
    const auto others = static_cast<double>(group.size() - 1);
    for (const Transfer& transfer : batch) {
      const auto bytes = static_cast<double>(transfer.bytes);
      const Kind kind = transfer.kind;
      if (kind == Kind::kSend || kind == Kind::kRecv) {
        const bool is_near = group[transfer.peer] / model.gpus_per_node ==
                             group[rank] / model.gpus_per_node;
        Load& load = is_near ? near : far;
        (kind == Kind::kSend ? load.out : load.in) += bytes;
        ++(kind == Kind::kSend ? sends : receives);
        largest_send = std::max(largest_send, bytes);
      } else if (kind == Kind::kAllReduce) {
        ++all_reduces;
        summed += bytes;
      } else if (kind == Kind::kAllGather || kind == Kind::kReduceScatter) {
        ++circling;
        ring.in += others * bytes;
        ring.out += others * bytes;
      } else {
        several_roots |= rooted++ > 0 && transfer.peer != root;
        root = transfer.peer;
        // A rank passes on all that it gets, unless the ring ends there.
        const bool starts = kind == Kind::kBroadcast && root == rank;
        (starts ? ring.out : ring.in) += bytes;
      }
    }
  }

  Load near;
  Load far;
  int64_t sends = 0;
  int64_t receives = 0;
  double largest_send = 0;
  int64_t rooted = 0;  // Broadcasts and reduces.
  int root = 0;
  bool several_roots = false;
  int64_t circling = 0;  // All-gathers and reduce-scatters.
  Load ring;             // Of those four.
  int64_t all_reduces = 0;
  double summed = 0;
};

Cost CostOfSends(const CostModel& model, const Demand& demand) {
  if (demand.sends + demand.receives == 0) return {};
  Cost best = kImpossible;
  for (const Protocol& protocol : ProtocolsOf(model)) {
    if (demand.largest_send > protocol.largest_send) continue;
    const Protocol::Costs& costs = protocol.ring;
    const absl::Duration hop =
        demand.far.in + demand.far.out > 0
            ? model.between_nodes.latency + costs.between_nodes
            : model.within_node.latency + costs.within_node;
    best = Faster(
        best, {protocol.start + hop,
               std::max(demand.near.Time(model.within_node.bytes_per_second *
                                         costs.share),
                        demand.far.Time(model.between_nodes.bytes_per_second *
                                        costs.share))});
  }
  return best;
}

// Only an all-reduce has a tree. All else goes around a ring.
Cost CostOfCollectives(const CostModel& model, const Demand& demand,
                       const Spread& spread) {
  const bool crosses = spread.nodes > 1;
  const auto turns = [](int64_t count) {
    return (count + kChannels - 1) / kChannels;
  };
  const double around = 2.0 * (spread.ranks - 1) / spread.ranks * demand.summed;
  Cost ringed = demand.rooted + demand.circling > 0 ? kImpossible : Cost();
  Cost summed = demand.all_reduces > 0 ? kImpossible : Cost();
  for (const Protocol& protocol : ProtocolsOf(model)) {
    const auto rate = [&](const Protocol::Costs& costs) {
      return std::min(
          spread.bytes_per_second * costs.share,
          crosses ? protocol.most_between_nodes : protocol.most_within_node);
    };
    const absl::Duration near =
        std::max(model.within_node.latency + protocol.ring.within_node,
                 crosses ? protocol.least_hop : absl::ZeroDuration());
    // With one GPU a node, no other hop hides any of the network's latency.
    const absl::Duration far =
        model.between_nodes.latency +
        (spread.most_on_a_node == 1 ? protocol.tree : protocol.ring)
            .between_nodes;
    const absl::Duration lap =
        (spread.ranks - spread.nodes) * near + (spread.nodes - 1) * far;
    // One root's transfers follow each other along the ring, so each costs a
    // hop. With several, every rank waits for a whole lap.
    const absl::Duration latency =
        std::max({turns(demand.circling) * lap, crosses ? far : near,
                  demand.several_roots ? lap : absl::ZeroDuration()});
    ringed = Faster(ringed, {protocol.start + latency,
                             demand.ring.Time(rate(protocol.ring))});

    const absl::Duration climb =
        (spread.most_on_a_node - 1) *
            (model.within_node.latency + protocol.tree.within_node) +
        spread.depth *
            (model.between_nodes.latency + protocol.tree.between_nodes);
    summed = Faster(summed,
                    {protocol.start + 2 * climb,
                     absl::Seconds(2 * demand.summed / rate(protocol.tree))});
    summed =
        Faster(summed, {(protocol.start + 2 * turns(demand.all_reduces) * lap) *
                            (crosses ? protocol.all_reduce_factor : 1.0),
                        absl::Seconds(around / rate(protocol.ring))});
  }
  if (!crosses && spread.ranks > 2 && model.switch_sum_share > 0) {
    summed = Faster(summed, {model.switch_sum_latency,
                             absl::Seconds(around / spread.bytes_per_second /
                                           model.switch_sum_share)});
  }
  return ringed.Beside(summed);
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
  if (has_host_control() && !(host_between_nodes.bytes_per_second >= 1)) {
    return absl::InvalidArgumentError(
        "a cost model needs both of the host's links, or neither");
  }
  for (absl::Duration time :
       {within_node.latency, between_nodes.latency, launch, per_message,
        host_wait, switch_sum_latency, host_within_node.latency,
        host_between_nodes.latency}) {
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
  const Demand demand(*this, group, rank, batch);
  const int64_t collectives =
      demand.rooted + demand.circling + demand.all_reduces;
  Cost cost = CostOfSends(*this, demand);
  if (collectives > 0) {
    cost = cost.Beside(CostOfCollectives(*this, demand, Spread(*this, group)));
  }
  const int64_t messages =
      std::max(demand.sends, demand.receives) + collectives;
  return launch + cost.total() + (messages - 1) * per_message;
}

absl::Duration CostModel::ControlTime(absl::Span<const int> group, int rank,
                                      absl::Span<const Transfer> batch) const {
  if (!has_host_control()) return BatchTime(group, rank, batch) + host_wait;
  if (batch.empty() || group.size() < 2) return absl::ZeroDuration();
  const Demand demand(*this, group, rank, batch);
  const Load load = {demand.near.in + demand.far.in + demand.ring.in,
                     demand.near.out + demand.far.out + demand.ring.out};
  const Spread spread(*this, group);
  const int64_t messages = std::max(demand.sends, demand.receives);
  const bool collective = demand.rooted + demand.circling > 0;
  if (spread.nodes == 1 ||
      (!collective && demand.far.in + demand.far.out == 0)) {
    return host_within_node.latency + messages * per_message +
           load.Time(host_within_node.bytes_per_second);
  }
  // To one rank of each node, between those in a tree, and back.
  return 2 * host_within_node.latency +
         (collective ? spread.depth : 1) * host_between_nodes.latency +
         messages * per_message +
         load.Time(host_between_nodes.bytes_per_second);
}

absl::Duration CostModel::KernelTime(int64_t bytes) const {
  return launch +
         absl::Seconds(static_cast<double>(bytes) / memory_bytes_per_second);
}

}  // namespace treecomm
