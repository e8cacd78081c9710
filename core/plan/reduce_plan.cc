#include "treecomm/core/plan/reduce_plan.h"

#include <algorithm>
#include <vector>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

using Kind = Transfer::Kind;
using Segment = ReduceLayout::Segment;

class Planner {
 public:
  Planner(const ReduceLayout& layout, const ReducePolicy& policy,
          const Topology& topology)
      : layout_(layout), policy_(policy), topology_(topology) {}

  Plan Run() && {
    if (layout_.segments.empty()) return {};
    const bool small = layout_.flat_bytes <= kSmallReductionBytes;
    if (small && topology_.size > 1 &&
        (topology_.size + 2) * layout_.flat_bytes + layout_.result_bytes <=
            topology_.staging_bytes) {
      GatherWhole();
      return std::move(plan_);
    }
    std::vector<const Segment*> ours;
    std::vector<const Segment*> backends;
    for (const Segment& segment : layout_.segments) {
      (!small && BackendSums(segment) ? backends : ours).push_back(&segment);
    }
    const int64_t chunks =
        CeilDiv(CostOf(ours) + CostOf(backends), topology_.staging_bytes);
    Divide(backends, chunks, [&](const Slice& slice, int64_t chunk) {
      SumOnBackend(slice, 2 * chunk);
    });
    Divide(ours, chunks * topology_.size,
           [&](const Slice& slice, int64_t cell) {
             ScatterAndShare(slice, static_cast<int>(cell % topology_.size),
                             2 * (cell / topology_.size));
           });
    return std::move(plan_);
  }

 private:
  // Some elements of a segment.
  struct Slice {
    const Segment& segment;
    int64_t start;
    int64_t count;
  };

  bool GetsResult(int rank) const {
    return policy_.root.value_or(rank) == rank;
  }

  bool BackendSums(const Segment& segment) const {
    const bool is_sum = segment.op == ReduceOp::kSum ||
                        (segment.op == ReduceOp::kMean &&
                         IsFloat(segment.dtype) && !policy_.weighted);
    return is_sum && topology_.size > 1 &&
           (policy_.backend_dtypes >> static_cast<int>(segment.dtype) & 1) !=
               0 &&
           std::ssize(layout_.teams[segment.team]) == topology_.size;
  }

  // The most staging that an element can need: sent, received and reduced.
  static int64_t CostPerElement(const Segment& segment) {
    return 2 * segment.in_size() + segment.out_size();
  }

  static int64_t CostOf(const std::vector<const Segment*>& segments) {
    int64_t cost = 0;
    for (const Segment* segment : segments) {
      cost += segment->count * CostPerElement(*segment);
    }
    return cost;
  }

  // Cuts the segments into `cells` runs of about equal cost.
  template <typename Visit>
  static void Divide(const std::vector<const Segment*>& segments, int64_t cells,
                     Visit visit) {
    const int64_t share = CeilDiv(CostOf(segments), cells);
    int64_t position = 0;
    for (const Segment* segment : segments) {
      const int64_t cost = CostPerElement(*segment);
      for (int64_t start = 0; start < segment->count;) {
        const int64_t cell = position / share;
        const int64_t room = CeilDiv((cell + 1) * share - position, cost);
        const int64_t count =
            std::min(segment->count - start,
                     AlignUp(room, kPackAlignment / segment->in_size()));
        visit(Slice{*segment, start, count}, cell);
        start += count;
        position += count * cost;
      }
    }
  }

  Operand Select(const Slice& slice, Space space) {
    return layout_.Select(slice.segment, slice.start, slice.count, space,
                          plan_);
  }

  void Add(int64_t round, const Message& message) {
    plan_.RoundAt(round).messages.push_back(message);
  }

  void GatherWhole() {
    // Each rank's buffer starts on a multiple of the widest element.
    const int64_t bytes = layout_.flat_bytes;
    const int64_t stride = AlignUp(bytes, layout_.segments[0].in_size());
    const auto flat = [&](int rank) {
      return Piece::Scratch(rank * stride, bytes);
    };
    const bool all_gather = !policy_.root && topology_.traits.has_all_gather;
    const bool receives = GetsResult(topology_.rank);

    Operand mine = {static_cast<uint32_t>(plan_.pieces.size()), 0};
    for (const Segment& segment : layout_.segments) {
      mine.count += Select({segment, 0, segment.count}, Space::kInput).count;
    }
    if (all_gather) {
      plan_.AddOperand({Space::kNowhere, 0, Piece::kWhole, 0, stride - bytes});
      if (stride > bytes) ++mine.count;
      Add(0, {Kind::kAllGather, 0, stride, mine,
              plan_.AddOperand(Piece::Scratch(0, topology_.size * stride))});
    } else if (!receives) {
      Add(0, {Kind::kSend, policy_.root.value_or(0), bytes, mine});
      return;
    } else {
      for (int rank = 0; rank < topology_.size; ++rank) {
        if (rank != topology_.rank) {
          Add(0, {policy_.root ? Kind::kRecv : Kind::kBroadcast,
                  rank,
                  bytes,
                  {},
                  plan_.AddOperand(flat(rank))});
        } else if (!policy_.root) {
          Add(0, {Kind::kBroadcast, rank, bytes, mine});
        }
      }
    }
    plan_.scratch_bytes = topology_.size * stride;
    for (const Segment& segment : layout_.segments) {
      const Slice whole = {segment, 0, segment.count};
      const std::vector<int>& team = layout_.teams[segment.team];
      const auto first = static_cast<uint32_t>(plan_.sources.size());
      for (int rank : team) {
        // Only an all-gather brings this rank's own buffer to the scratch.
        const Operand source =
            rank == topology_.rank && !all_gather
                ? Select(whole, Space::kInput)
                : plan_.AddOperand(flat(rank).Part(
                      segment.flat_offset, segment.count * segment.in_size()));
        plan_.sources.push_back({source, rank});
      }
      plan_.RoundAt(0).folds.push_back(
          {segment.dtype, segment.op, segment.count, first,
           static_cast<uint32_t>(team.size()), Select(whole, Space::kOutput)});
    }
  }

  void SumOnBackend(const Slice& slice, int64_t round) {
    const Segment& segment = slice.segment;
    const bool receives = GetsResult(topology_.rank);
    const Operand src = Select(slice, Space::kInput);
    const Operand dst = receives ? Select(slice, Space::kOutput) : Operand();
    Add(round, {policy_.root ? Kind::kReduce : Kind::kAllReduce,
                policy_.root.value_or(0), slice.count * segment.in_size(), src,
                dst, segment.dtype});
    if (segment.op != ReduceOp::kMean || !receives) return;
    plan_.RoundAt(round + 1).folds.push_back(
        {segment.dtype, segment.op, slice.count,
         static_cast<uint32_t>(plan_.sources.size()), 1, dst, 1,
         static_cast<double>(topology_.size)});
    plan_.sources.push_back({dst, topology_.rank});
  }

  Operand AddScratch(int64_t bytes, int64_t round) {
    if (round != scratch_round_) {
      scratch_round_ = round;
      scratch_used_ = 0;
    }
    const int64_t offset = AlignUp(scratch_used_, kPackAlignment);
    scratch_used_ = offset + bytes;
    plan_.scratch_bytes = std::max(plan_.scratch_bytes, scratch_used_);
    return plan_.AddOperand(Piece::Scratch(offset, bytes));
  }

  // The team sends a slice to its owner in one round, and the owner passes the
  // result on in the next.
  void ScatterAndShare(const Slice& slice, int owner, int64_t round) {
    const Segment& segment = slice.segment;
    const std::vector<int>& team = layout_.teams[segment.team];
    const int me = topology_.rank;
    const int64_t in_bytes = slice.count * segment.in_size();
    const int64_t out_bytes = slice.count * segment.out_size();
    if (owner != me) {
      if (std::binary_search(team.begin(), team.end(), me)) {
        Add(round,
            {Kind::kSend, owner, in_bytes, Select(slice, Space::kInput)});
      }
      if (GetsResult(me)) {
        Add(round + 1, {policy_.root ? Kind::kRecv : Kind::kBroadcast,
                        owner,
                        out_bytes,
                        {},
                        Select(slice, Space::kOutput)});
      }
      return;
    }
    const auto first = static_cast<uint32_t>(plan_.sources.size());
    for (int rank : team) {
      const Operand part = rank == me ? Select(slice, Space::kInput)
                                      : AddScratch(in_bytes, round);
      plan_.sources.push_back({part, rank});
      if (rank != me) Add(round, {Kind::kRecv, rank, in_bytes, {}, part});
    }
    const Operand result = GetsResult(me) ? Select(slice, Space::kOutput)
                                          : AddScratch(out_bytes, round);
    plan_.RoundAt(round).folds.push_back(
        {segment.dtype, segment.op, slice.count, first,
         static_cast<uint32_t>(team.size()), result});
    if (!GetsResult(me)) {
      Add(round + 1,
          {Kind::kSend, policy_.root.value_or(0), out_bytes, result});
    } else if (!policy_.root && topology_.size > 1) {
      Add(round + 1, {Kind::kBroadcast, me, out_bytes, result});
    }
  }

  const ReduceLayout& layout_;
  const ReducePolicy& policy_;
  const Topology& topology_;
  Plan plan_;
  int64_t scratch_round_ = 0;
  int64_t scratch_used_ = 0;
};

}  // namespace

Plan PlanReduction(const ReduceLayout& layout, const ReducePolicy& policy,
                   const Topology& topology) {
  return Planner(layout, policy, topology).Run();
}

}  // namespace treecomm::internal
