#include "treecomm/core/plan/transfer_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {
namespace {

using Role = Claim::Role;

// A cell of one tensor is not cut into smaller shares.
constexpr int64_t kLeastShareBytes = 4096;
constexpr int64_t kMostShares = 64;
// Nor is a short stream spread thinner than this, if the staging has room.
constexpr int64_t kLeastBytesPerRound = int64_t{64} << 10;

// Floats are numbered by rising size.
bool IsWider(const Claim* a, const Claim* b) { return a->dtype > b->dtype; }

Piece OfTensor(Piece piece, const FirstParts& first) {
  piece.tensor += piece.space == Space::kInput ? first.input : first.output;
  return piece;
}

}  // namespace

TransferPlanner::TransferPlanner(const Topology& topology)
    : topology_(topology) {
  for (Streams* streams : {&from_sources_, &passed_on_}) {
    streams->sends.resize(topology.size);
    streams->receives.resize(topology.size);
    streams->loads.resize(topology.size);
  }
}

int TransferPlanner::NodeOf(const Claim* claim) const {
  return topology_.nodes.empty() ? claim->rank : topology_.nodes[claim->rank];
}

void TransferPlanner::Add(const Cell& cell,
                          absl::Span<const FirstParts> tensors) {
  cell_ = &cell;
  tensors_ = tensors;
  count_ = 1;
  for (const Interval side : cell.box) count_ *= side.size;

  uint32_t wanted_dtypes = 0;
  holders_.clear();
  for (const Claim* claim : cell.claims) {
    if (claim->role == Role::kWants) {
      wanted_dtypes |= 1U << static_cast<int>(claim->dtype);
    }
    if (claim->role != Role::kHas) continue;
    if (holders_.empty() || holders_.back()->rank != claim->rank) {
      holders_.push_back(claim);
    } else if (IsWider(claim, holders_.back())) {
      holders_.back() = claim;
    }
  }
  if (wanted_dtypes == 0) return;

  const Claim* widest = std::ranges::min(holders_, IsWider);
  sources_ = holders_;
  std::erase_if(sources_, [&](const Claim* c) { return IsWider(widest, c); });
  std::ranges::sort(sources_, {},
                    [&](const Claim* c) { return std::pair(NodeOf(c), c); });
  for (int dtype = 0; dtype < kNumDTypes; ++dtype) {
    if ((wanted_dtypes >> dtype & 1) != 0) {
      AddWantsOf(static_cast<DType>(dtype));
    }
  }
}

// Each dtype is routed by itself: what was rounded for one cannot serve
// another.
void TransferPlanner::AddWantsOf(DType dtype) {
  const DType held = sources_[0]->dtype;
  wire_ = DTypeSize(held) < DTypeSize(dtype) ? held : dtype;
  lacking_.clear();
  for (const Claim* claim : cell_->claims) {
    if (claim->role != Role::kWants || claim->dtype != dtype) continue;
    const auto own =
        std::ranges::lower_bound(holders_, claim->rank, {}, &Claim::rank);
    if (own != holders_.end() && (*own)->rank == claim->rank) {
      Copy(**own, *claim, plan_.exchange);
    } else if (!lacking_.empty() && lacking_.back()->rank == claim->rank) {
      Copy(*lacking_.back(), *claim, plan_.repeats);
    } else {
      lacking_.push_back(claim);
    }
  }

  const auto node_of = [&](const Claim* claim) { return NodeOf(claim); };
  std::ranges::sort(lacking_, {},
                    [&](const Claim* c) { return std::pair(NodeOf(c), c); });
  far_.clear();
  for (Claims rest = lacking_; !rest.empty();) {
    const int node = NodeOf(rest[0]);
    const Claims of_node = rest.first(
        std::ranges::upper_bound(rest, node, {}, node_of) - rest.begin());
    rest.remove_prefix(of_node.size());
    const auto nearby = std::ranges::equal_range(sources_, node, {}, node_of);
    if (nearby.empty()) {
      far_.push_back(of_node);
      continue;
    }
    near_.clear();
    for (const Claim* const& claim : of_node) near_.emplace_back(&claim, 1);
    Deal({&nearby.front(), nearby.size()}, near_);
  }
  Deal(sources_, far_);
}

// A destination is some ranks of one node. Each share of the cell goes to one
// of them, which passes it on to the rest.
void TransferPlanner::Deal(Claims sources,
                           absl::Span<const Claims> destinations) {
  // With a multiple of this many shares for each, all sources send as much.
  const size_t fair =
      sources.size() / std::gcd(sources.size(), destinations.size());
  const int64_t tensors = std::ssize(tensors_);
  for (const Claims ranks : destinations) {
    int64_t shares = std::min(
        static_cast<int64_t>(std::lcm(fair, ranks.size())), kMostShares);
    const int64_t most_cuts = count_ * DTypeSize(wire_) / kLeastShareBytes;
    shares = std::min(shares, std::max(tensors, most_cuts));
    const bool by_tensors = most_cuts < shares || tensors % shares == 0 ||
                            tensors >= kMostShares * shares;
    for (int64_t i = 0; i < shares; ++i) {
      Share share = {{0, tensors}, {0, count_}};
      if (by_tensors) {
        share.tensors = BalancedPart(tensors, shares, i);
      } else {
        share.elements = AlignedPart({0, count_}, shares, i, kPackAlignment);
      }
      const Claim* relay = ranks[next_relay_++ % ranks.size()];
      Send(*sources[next_source_++ % sources.size()], *relay, share,
           from_sources_);
      for (const Claim* other : ranks) {
        if (other != relay) Send(*relay, *other, share, passed_on_);
      }
    }
  }
}

void TransferPlanner::Send(const Claim& from, const Claim& to, Share share,
                           Streams& streams) {
  const int64_t bytes =
      share.tensors.size * share.elements.size * DTypeSize(wire_);
  streams.loads[from.rank] += bytes;
  streams.loads[to.rank] += bytes;
  const bool sends = from.rank == topology_.rank;
  if (!sends && to.rank != topology_.rank) return;
  const Piece piece =
      PieceOf(sends ? from : to, share.elements, wire_, plan_.exchange);
  Pieces& stream = sends ? streams.sends[to.rank] : streams.receives[from.rank];
  for (const FirstParts& first :
       tensors_.subspan(share.tensors.start, share.tensors.size)) {
    stream.push_back(OfTensor(piece, first));
  }
}

void TransferPlanner::Copy(const Claim& from, const Claim& to,
                           Plan& plan) const {
  if (to.rank != topology_.rank) return;
  const Piece src = PieceOf(from, {0, count_}, to.dtype, plan);
  const Piece dst = PieceOf(to, {0, count_}, to.dtype, plan);
  for (const FirstParts& first : tensors_) {
    plan.moves.push_back({OfTensor(src, first), OfTensor(dst, first)});
  }
}

Piece TransferPlanner::PieceOf(const Claim& claim, Interval elements,
                               DType dtype, Plan& plan) const {
  uint32_t box = Piece::kWhole;
  if (claim.box != cell_->box) {
    box = plan.AddBox(cell_->box);
    for (size_t d = 0; d < claim.box.size(); ++d) {
      plan.boxes[box + d].start -= claim.box[d].start;
    }
  }
  return {claim.role == Role::kHas ? Space::kInput : Space::kOutput,
          claim.index,
          box,
          elements.start * DTypeSize(dtype),
          elements.size * DTypeSize(dtype),
          dtype == claim.dtype ? std::nullopt : std::optional(dtype)};
}

// Returns how many rounds that took, which is the same on all ranks.
int64_t TransferPlanner::AddRounds(Streams& streams, int64_t first) {
  const int64_t bound = BoundWithoutPadding(topology_);
  const int64_t most_streams = int64_t{2} * topology_.size;
  const int64_t least =
      std::clamp<int64_t>(bound / 4 / most_streams, 1, kLeastBytesPerRound);
  const int64_t load = std::ranges::max(streams.loads);
  const int64_t room = bound - std::min(least * most_streams, bound / 4);
  const int64_t rounds = CeilDiv(load, load <= bound ? bound : room);

  size_t pieces = plan_.exchange.pieces.size();
  for (int peer = 0; peer < topology_.size; ++peer) {
    for (const Pieces* stream :
         {&streams.sends[peer], &streams.receives[peer]}) {
      if (!stream->empty()) pieces += stream->size() + rounds;
    }
  }
  plan_.exchange.pieces.reserve(pieces);
  const auto add = [&](auto plan_stream, Pieces stream, int peer) {
    const int64_t count = std::min(rounds, CeilDiv(TotalBytes(stream), least));
    plan_stream(stream, peer, {first, count}, topology_, plan_.exchange);
  };
  // Each rank starts with another peer, so that none is everyone's first.
  for (int step = 1; step < topology_.size; ++step) {
    const int to = (topology_.rank + step) % topology_.size;
    const int from = (topology_.rank + topology_.size - step) % topology_.size;
    add(PlanRecv, std::move(streams.receives[from]), from);
    add(PlanSend, std::move(streams.sends[to]), to);
  }
  return rounds;
}

TransferPlan TransferPlanner::Finish() && {
  AddRounds(passed_on_, AddRounds(from_sources_, 0));
  return std::move(plan_);
}

}  // namespace treecomm::internal
