#include "treecomm/core/plan/reduce_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/halves_by_levels.h"
#include "treecomm/core/plan/ordered_by_levels.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/reduce_scatter.h"

namespace treecomm::internal {
namespace {

using Segment = ReduceLayout::Segment;
using Segments = std::vector<const Segment*>;

// Past either, the levels beat gathering a small tree whole: a ring's latency
// grows with ranks, and on any transport so do the bytes that each rank
// receives.
constexpr int kMostRanksGathered = 64;
constexpr int64_t kMostBytesGathered = int64_t{1} << 20;

// Makes `plan` run the rounds of `other` beside its own. Neither has boxes or
// moves.
void Overlay(Plan other, Plan& plan) {
  const int64_t scratch = AlignUp(plan.scratch_bytes, kPackAlignment);
  const auto pieces = static_cast<uint32_t>(plan.pieces.size());
  const auto sources = static_cast<uint32_t>(plan.sources.size());
  plan.scratch_bytes = scratch + other.scratch_bytes;
  for (Piece& piece : other.pieces) {
    if (piece.space == Space::kScratch) piece.offset += scratch;
    plan.pieces.push_back(piece);
  }
  for (FoldSource& source : other.sources) {
    source.operand.first += pieces;
    plan.sources.push_back(source);
  }
  for (int64_t i = 0; i < std::ssize(other.rounds); ++i) {
    Round& round = plan.RoundAt(i);
    for (Message& message : other.rounds[i].messages) {
      message.src.first += pieces;
      message.dst.first += pieces;
      round.messages.push_back(message);
    }
    for (Fold& fold : other.rounds[i].folds) {
      fold.first_source += sources;
      fold.dst.first += pieces;
      round.folds.push_back(fold);
    }
  }
}

class Planner {
 public:
  Planner(const ReduceLayout& layout, const ReducePolicy& policy,
          const Topology& topology)
      : layout_(layout),
        root_(policy.root),
        policy_(policy),
        topology_(topology),
        gets_result_(root_.value_or(topology.rank) == topology.rank),
        steps_(topology, /*packs=*/false, plan_) {}

  Plan Run() && {
    if (layout_.segments.empty()) return {};
    const int ranks = topology_.size;
    const bool by_levels = topology_.traits.reduces_by_levels && ranks > 1;
    const bool in_rank_order =
        layout_.flat_bytes <= kSmallReductionBytes &&
        !(policy_.summation == Summation::kAnyOrder &&
          std::ranges::all_of(layout_.segments, [&](const Segment& segment) {
            return BackendSums(segment);
          }));
    if (in_rank_order && ((by_levels && ranks > kMostRanksGathered) ||
                          ranks * layout_.flat_bytes > kMostBytesGathered)) {
      if (std::optional<Plan> plan =
              PlanOrderedByLevels(layout_, gets_result_, topology_)) {
        return *std::move(plan);
      }
    }
    if (in_rank_order && ranks > 1 &&
        (ranks + 2) * layout_.flat_bytes + layout_.result_bytes <=
            topology_.staging_bytes) {
      GatherWhole();
      return std::move(plan_);
    }
    std::optional<Plan> halves;
    int64_t bound = topology_.staging_bytes;
    if (by_levels && !in_rank_order && !root_) halves = PlanHalves(bound);
    Segments scattered;
    Segments on_backend;
    for (const Segment& segment : layout_.segments) {
      if (halves && GoesByLevels(segment)) continue;
      if (in_rank_order || !BackendSums(segment)) {
        scattered.push_back(&segment);
        scratch_parts_ = ScratchParts(segment);
      } else if (IsDirect(segment)) {
        SumOnBackend({segment, {0, segment.count}});
      } else {
        on_backend.push_back(&segment);
      }
    }
    const int64_t cost = CostOf(scattered) + CostOf(on_backend);
    const int64_t steps = cost == 0 ? 1 : CeilDiv(cost, bound);
    Divide(on_backend, steps, [&](const Slice& slice, int64_t step) {
      steps_.GoToStep(step);
      SumOnBackend(slice);
    });
    Divide(scattered, steps * ranks, [&](const Slice& slice, int64_t share) {
      steps_.GoToStep(share / ranks);
      AddShare(slice, static_cast<int>(share % ranks));
    });
    if (halves) Overlay(*std::move(halves), plan_);
    return std::move(plan_);
  }

 private:
  struct Slice {
    const Segment& segment;
    Interval elements;
  };

  // Whether it is a plain sum over all ranks, or that divided by their number.
  bool IsSum(const Segment& segment) const {
    return (segment.op == ReduceOp::kSum ||
            (segment.op == ReduceOp::kMean && IsFloat(segment.dtype) &&
             !policy_.weighted)) &&
           topology_.size > 1 &&
           std::ssize(layout_.teams[segment.team]) == topology_.size;
  }

  bool BackendSums(const Segment& segment) const {
    return IsSum(segment) &&
           BackendAdds(segment.dtype, policy_.summation, topology_.traits);
  }

  bool GoesByLevels(const Segment& segment) const {
    return IsHalf(segment.dtype) && IsSum(segment) && !BackendSums(segment) &&
           policy_.summation != Summation::kDeterministic;
  }

  // Whether it needs no staging on any rank.
  bool IsDirect(const Segment& segment) const {
    return policy_.uncut && segment.num_tensors == 1 &&
           segment.count * segment.in_size() >= topology_.traits.direct_bytes;
  }

  // Leaves in `bound` the staging that the other segments may use beside it.
  std::optional<Plan> PlanHalves(int64_t& bound) {
    Segments packed;
    Segments direct;
    Segments others;
    for (const Segment& segment : layout_.segments) {
      if (GoesByLevels(segment)) {
        (IsDirect(segment) ? direct : packed).push_back(&segment);
      } else if (!BackendSums(segment) || !IsDirect(segment)) {
        others.push_back(&segment);
        if (!BackendSums(segment)) scratch_parts_ = ScratchParts(segment);
      }
    }
    if (packed.empty() && direct.empty()) return std::nullopt;
    const int64_t left = std::min(CostOf(others), bound / 2);
    Topology own = topology_;
    own.staging_bytes = bound - left;
    std::optional<Plan> plan = PlanHalvesByLevels(layout_, packed, direct, own);
    if (plan) bound = left;
    return plan;
  }

  // Where results are wider than inputs, scratch needs less of the bound. The
  // segment that needs most decides for all.
  int ScratchParts(const Segment& segment) const {
    const auto widening = segment.out_size() / segment.in_size();
    return std::min(scratch_parts_,
                    kScratchParts - 1 + static_cast<int>(widening));
  }

  // A step's first round stages the input and, on two ranks, half the result.
  // Its second stages the result.
  int64_t CostPerElement(const Segment& segment) const {
    const auto in = static_cast<double>(segment.in_size());
    const auto out = static_cast<double>(segment.out_size());
    return std::llround(std::ceil(
        StagingCost(std::max(2 * in, out), in, ScratchParts(segment))));
  }

  int64_t CostOf(const Segments& segments) const {
    int64_t cost = 0;
    for (const Segment* segment : segments) {
      cost += segment->count * CostPerElement(*segment);
    }
    return cost;
  }

  // Cuts the segments into `parts` runs of about equal cost, and calls
  // `visit(slice, part)` for each slice of each run.
  template <typename Visit>
  void Divide(const Segments& segments, int64_t parts, Visit visit) const {
    const int64_t part_cost = CeilDiv(CostOf(segments), parts);
    int64_t position = 0;
    for (const Segment* segment : segments) {
      const int64_t cost = CostPerElement(*segment);
      for (int64_t start = 0; start < segment->count;) {
        const int64_t part = position / part_cost;
        const int64_t room = CeilDiv((part + 1) * part_cost - position, cost);
        const int64_t count =
            std::min(segment->count - start,
                     AlignUp(room, kPackAlignment / segment->in_size()));
        visit(Slice{*segment, {start, count}}, part);
        start += count;
        position += count * cost;
      }
    }
  }

  Pieces Input(const Slice& slice) const {
    return layout_.PiecesOf(slice.segment, slice.elements, Space::kInput);
  }

  // Empty if this rank gets no result.
  Pieces Output(const Slice& slice) const {
    if (!gets_result_) return {};
    return layout_.PiecesOf(slice.segment, slice.elements, Space::kOutput);
  }

  // In one round, each rank that gets the result receives every rank's packed
  // input into scratch, and folds all of it.
  void GatherWhole() {
    // Each rank's buffer starts on a multiple of the widest element.
    const int64_t bytes = layout_.flat_bytes;
    const int64_t stride = AlignUp(bytes, layout_.segments[0].in_size());
    const auto flat = [&](int rank) {
      return Piece::Scratch(rank * stride, bytes);
    };
    const int me = topology_.rank;
    const bool all_gather = !root_ && topology_.traits.has_all_gather;
    RoundBuilder& builder = steps_.scatter();

    Pieces mine;
    for (const Segment& segment : layout_.segments) {
      const Pieces pieces = Input({segment, {0, segment.count}});
      mine.insert(mine.end(), pieces.begin(), pieces.end());
    }
    if (!gets_result_) return builder.Send(root_.value_or(0), mine);
    plan_.scratch_bytes = topology_.size * stride;
    if (all_gather) {
      if (stride > bytes) mine.push_back(Piece::Padding(stride - bytes));
      builder.round().messages.push_back(
          {Transfer::Kind::kAllGather, 0, stride, plan_.AddPieces(mine),
           plan_.AddOperand(Piece::Scratch(0, plan_.scratch_bytes))});
    }
    for (int rank = 0; rank < topology_.size && !all_gather; ++rank) {
      if (rank == me) {
        if (!root_) builder.Broadcast(me, mine);
      } else if (root_) {
        builder.Recv(rank, {flat(rank)});
      } else {
        builder.Broadcast(rank, {flat(rank)});
      }
    }
    for (const Segment& segment : layout_.segments) {
      const Slice whole = {segment, {0, segment.count}};
      const std::vector<int>& team = layout_.teams[segment.team];
      const auto first = static_cast<uint32_t>(plan_.sources.size());
      for (int rank : team) {
        // Only an all-gather brings this rank's own buffer to the scratch.
        const Operand source =
            rank == me && !all_gather
                ? plan_.AddPieces(Input(whole))
                : plan_.AddOperand(flat(rank).Part(
                      segment.flat_offset, segment.count * segment.in_size()));
        plan_.sources.push_back({source, rank});
      }
      builder.round().folds.push_back(
          {segment.dtype, segment.op, segment.count, first,
           static_cast<uint32_t>(team.size()), plan_.AddPieces(Output(whole))});
      builder.round().folds.back().team = segment.team;
    }
  }

  void SumOnBackend(const Slice& slice) {
    const Segment& segment = slice.segment;
    steps_.scatter().Sum(root_, segment.dtype, Input(slice), Output(slice));
    if (segment.op != ReduceOp::kMean) return;
    Message& message = steps_.scatter().round().messages.back();
    // A narrower sum is rounded before it is divided.
    message.averages =
        topology_.traits.can_average && BackendMayAdd(segment.dtype);
    if (message.averages || !gets_result_) return;
    // A fold cannot read an output in the round that receives it.
    const Operand sum = message.dst;
    steps_.gather().round().folds.push_back(
        {segment.dtype, segment.op, slice.elements.size,
         static_cast<uint32_t>(plan_.sources.size()), 1, sum, 1,
         static_cast<double>(topology_.size)});
    plan_.sources.push_back({sum, topology_.rank});
  }

  void AddShare(const Slice& slice, int reducer) {
    const Segment& segment = slice.segment;
    const std::vector<int>& team = layout_.teams[segment.team];
    if (reducer == topology_.rank) {
      const int root = root_.value_or(0);
      return steps_.Reduce({segment.dtype,
                            segment.op,
                            slice.elements.size,
                            /*divisor=*/0,
                            team,
                            /*to_all=*/!root_,
                            {&root, 1},
                            segment.team},
                           Input(slice), Output(slice));
    }
    if (std::binary_search(team.begin(), team.end(), topology_.rank)) {
      steps_.Contribute(reducer, Input(slice));
    }
    if (gets_result_) steps_.Receive(reducer, !root_, Output(slice));
  }

  const ReduceLayout& layout_;
  const std::optional<int> root_;
  const ReducePolicy& policy_;
  const Topology& topology_;
  const bool gets_result_;
  int scratch_parts_ = std::numeric_limits<int>::max();
  Plan plan_;
  ReduceScatter steps_;
};

}  // namespace

Plan PlanReduction(const ReduceLayout& layout, const ReducePolicy& policy,
                   const Topology& topology) {
  return Planner(layout, policy, topology).Run();
}

}  // namespace treecomm::internal
