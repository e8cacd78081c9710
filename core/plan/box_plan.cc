#include "treecomm/core/plan/box_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/backend_sums.h"
#include "treecomm/core/plan/box_geometry.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/reduce_layout.h"
#include "treecomm/core/plan/reduce_scatter.h"

namespace treecomm::internal {
namespace {

// The index of the BalancedPart that has an element.
int64_t BalancedPartAt(int64_t length, int64_t parts, int64_t element) {
  const int64_t least = length / parts;
  const int64_t extra = length % parts;
  return element < extra * (least + 1) ? element / (least + 1)
                                       : (element - extra) / least;
}

// Adds tensors to a step of two rounds until its staging could pass the bound.
// A tensor too large for one step is sliced over several. All ranks count the
// busiest rank's cost, so they agree on the steps. A plain move uses only a
// step's first round.
class Planner {
 public:
  Planner(const Topology& topology, bool uncut)
      : topology_(topology),
        uncut_(uncut),
        bound_(BoundWithoutPadding(topology)),
        steps_(topology, /*packs=*/true, plan_.exchange),
        sums_(topology, steps_.scatter(), plan_.exchange) {}

  BoxPlan Run(absl::Span<const BoxTask> tasks) && {
    std::map<std::pair<const Sharding*, const Sharding*>, Geometry> geometries;
    std::vector<const Geometry*> of_task;
    of_task.reserve(tasks.size());
    bool reduces = false;
    for (const BoxTask& task : tasks) {
      const auto entry =
          geometries.try_emplace({task.src, task.dst}, *task.src, *task.dst,
                                 topology_, plan_.exchange);
      of_task.push_back(&entry.first->second);
      reduces |= of_task.back()->group.size() > 1;
    }
    bool any_direct = false;
    for (const BoxTask& task : tasks) {
      tensor_ = plan_.results.size();
      g_ = of_task[tensor_];
      dtype_ = task.dtype;
      on_backend_ = BackendSumsTask(task.summation);
      AddResult();
      any_direct |= IsDirect();
      if (uncut_ && IsDirect()) {
        AddUncut();
        continue;
      }
      int64_t cost = g_->cost * DTypeSize(dtype_);
      // A move must leave room for the scratch of other tensors.
      if (reduces && g_->group.size() == 1) {
        cost = static_cast<int64_t>(
            StagingCost(static_cast<double>(cost), 0, kScratchParts));
      }
      slices_ = std::max<int64_t>(CeilDiv(cost, bound_), 1);
      for (slice_ = 0; slice_ < slices_; ++slice_) {
        const int64_t more = CeilDiv(cost, slices_);
        if (used_ + more > bound_) NextStep();
        used_ += more;
        if (on_backend_) {
          SumOnBackend(sums_, /*may_stage=*/true);
        } else if (g_->group.size() == 1) {
          AddMoves(steps_.scatter(), /*may_stage=*/true);
        } else {
          AddReductions();
        }
      }
      // Tasks that stay local do not count, since ranks may differ in those.
      if (cost > 0) ++rotation_;
    }
    plan_.gains_if_uncut = any_direct && step_ > 0;
    NextStep();
    return std::move(plan_);
  }

 private:
  void NextStep() {
    sums_.Flush();
    // Less the part that is set aside for scratch.
    const int64_t spare =
        (bound_ - used_) / kScratchParts * (kScratchParts - 1);
    steps_.GoToStep(++step_, spare);
    used_ = 0;
  }

  // Whether the task travels, and needs no staging if tensors are contiguous.
  bool IsDirect() const {
    return g_->cost > 0 && (g_->group.size() == 1 || on_backend_) &&
           g_->least_rows_region * DTypeSize(dtype_) >=
               topology_.traits.direct_bytes;
  }

  // All of it, in the first round, in transfers of its own.
  void AddUncut() {
    slices_ = 1;
    slice_ = 0;
    RoundBuilder round(topology_, /*packs=*/true, 0, plan_.exchange);
    if (on_backend_) {
      BackendSums sums(topology_, round, plan_.exchange);
      SumOnBackend(sums, /*may_stage=*/false);
    } else {
      AddMoves(round, /*may_stage=*/false);
    }
    round.Flush(0);
    ++rotation_;
  }

  // The elements at whose multiples to cut `length` into `parts`. Alignment
  // makes parts uneven, which only large ones have room for.
  int64_t UnitOfCuts(int64_t length, int64_t parts) const {
    constexpr int64_t kLeastAligned = 256 * kPackAlignment;
    const int64_t size = DTypeSize(dtype_);
    return topology_.traits.wants_few_transfers &&
                   length / parts * size >= kLeastAligned
               ? kPackAlignment / size
               : 1;
  }

  Piece PieceOf(Space space, const Region& region, Interval elements) const {
    const int64_t size = DTypeSize(dtype_);
    return {space, tensor_,
            space == Space::kInput ? region.src_box : region.dst_box,
            elements.start * size, elements.size * size};
  }

  // The part of some elements that belongs to this step.
  Interval Sliced(Interval elements) const {
    if (slices_ == 1) return elements;
    return AlignedPart(elements, slices_, slice_,
                       UnitOfCuts(elements.size, slices_));
  }

  void AddResult() {
    BoxPlan::Result& result = plan_.results.emplace_back();
    result.shape = g_->dst_shape;
    int64_t count = 1;
    for (int64_t size : result.shape) count *= size;
    if (!g_->dst_member) {
      // The zero of a 0-d placeholder. Bools have no sum of their own dtype.
      FoldWhole(dtype_ == DType::kBool ? ReduceOp::kMax : ReduceOp::kSum, count,
                plan_.fill, fill_used_);
      return;
    }
    if (g_->fill) FoldWhole(*g_->fill, count, plan_.fill, fill_used_);
    if (g_->factor != 1 || (on_backend_ && g_->divisor != 1))
      FoldWhole(ReduceOp::kMean, count, plan_.scale, scale_used_);
    if (g_->needed.size() == 1 && g_->group.size() == 1 && !g_->fill &&
        HolderOf(g_->needed[0], *g_->dst_member) == topology_.rank) {
      result.view = g_->needed[0].src_box;
    }
  }

  // Fills the whole output with the identity of `op` or, for a mean, multiplies
  // it by the factor and divides a sum that the backend made. `used` is the
  // staging of the last round of `plan`.
  void FoldWhole(ReduceOp op, int64_t count, Plan& plan, int64_t& used) const {
    const int64_t size = DTypeSize(dtype_);
    // Half, since a part may be staged as source and as destination.
    const int64_t bound =
        topology_.staging_bytes / 2 / kPackAlignment * kPackAlignment;
    for (int64_t start = 0; start < count;) {
      if (plan.rounds.empty() || used == bound) {
        plan.rounds.emplace_back();
        used = 0;
      }
      const int64_t part = std::min(count - start, (bound - used) / size);
      const Operand operand = plan.AddOperand(
          {Space::kOutput, tensor_, Piece::kWhole, start * size, part * size});
      const bool scales = op == ReduceOp::kMean;
      plan.rounds.back().folds.push_back(
          {dtype_, op, part, static_cast<uint32_t>(plan.sources.size()),
           scales ? 1U : 0U, operand, g_->factor,
           on_backend_ ? g_->divisor : 1});
      if (scales) plan.sources.push_back({operand, topology_.rank});
      start += part;
      used += AlignUp(part * size, kPackAlignment);
    }
  }

  // The offset of the replica that serves the `copy`-th receiver of a region.
  int ReplicaFor(const Region& region, size_t copy) const {
    return g_
        ->replicas[(rotation_ + region.ordinal + copy) % g_->replicas.size()];
  }

  // The rank from which a member of the destination gets a region.
  int HolderOf(const Region& region, int receiver) const {
    const Geometry& g = *g_;
    if (g.same_mesh) {
      return g.src_mesh
          .ranks()[region.src_offset + g.kept_partial_offset +
                   OffsetAlong(g.src_mesh, g.replica_dims, receiver)];
    }
    const int rank = g.dst_mesh.ranks()[receiver];
    const std::optional<int> own = g.src_mesh.IndexOf(rank);
    if (own &&
        OffsetAlong(g.src_mesh, g.src_shard_dims, *own) == region.src_offset)
      return rank;
    const auto copy =
        std::lower_bound(g.copies.begin(), g.copies.end(),
                         OffsetAlong(g.dst_mesh, g.copy_dims, receiver));
    return g.src_mesh.ranks()[region.src_offset +
                              ReplicaFor(region, copy - g.copies.begin())];
  }

  void AddMoves(RoundBuilder& round, bool may_stage) {
    const Geometry& g = *g_;
    const int me = topology_.rank;
    for (const Region& region : g.needed) {
      const int holder = HolderOf(region, g.dst_member.value_or(0));
      if (holder == me && slice_ == 0 && !g.to_all) {
        plan_.exchange.moves.push_back(
            {PieceOf(Space::kInput, region, {0, region.count}),
             PieceOf(Space::kOutput, region, {0, region.count})});
      }
      const Interval part = Sliced({0, region.count});
      if (part.size == 0) continue;
      const Piece dst = PieceOf(Space::kOutput, region, part);
      if (g.to_all) {
        // The result of a rank that holds everything may be its input, and an
        // all-gather lands in place only in rank order.
        round.Replicate(holder, PieceOf(Space::kInput, region, part), dst,
                        /*may_join=*/!g.has_sole_holder &&
                            (may_stage || g.src_in_rank_order));
      } else if (holder != me) {
        round.Recv(holder, {dst});
      }
    }
    if (g.to_all) return;
    for (const Region& region : g.held) {
      const Interval part = Sliced({0, region.count});
      if (part.size == 0) continue;
      const int first = g.FirstReceiver(region);
      for (int copy : g.same_mesh ? g.own_replica_copies : g.copies) {
        const int rank = g.dst_mesh.ranks()[first + copy];
        if (rank != me && HolderOf(region, first + copy) == me) {
          round.Send(rank, {PieceOf(Space::kInput, region, part)});
        }
      }
    }
  }

  // The members that take part in the reduction of a region.
  struct Participants {
    int group;  // The first contributor. Geometry::group has offsets from it.
    int first_receiver;
    absl::Span<const int> receivers;  // Offsets from the first.
  };

  // Nothing if this rank's replica has no part in the region.
  std::optional<Participants> ParticipantsOf(const Region& region) const {
    const Geometry& g = *g_;
    const int base = region.src_offset + g.kept_partial_offset;
    const int first = g.FirstReceiver(region);
    if (!g.nested)
      return Participants{base + ReplicaFor(region, 0), first, g.copies};
    const int replica =
        OffsetAlong(g.src_mesh, g.replica_dims, g.src_member.value_or(0));
    if (OffsetAlong(g.src_mesh, g.replica_dims,
                    first + g.own_replica_copies[0]) != replica) {
      return std::nullopt;
    }
    return Participants{base + replica, first, g.own_replica_copies};
  }

  // Calls `visit(rank, elements)` for each reducer of a region. If nested,
  // the region is divided among the ranks that need it. Otherwise the whole
  // source box is divided among the ranks that contribute to it.
  template <typename Visit>
  void ForEachShare(const Region& region, const Participants& who,
                    Visit visit) const {
    const Geometry& g = *g_;
    const absl::Span<const int> offsets = g.nested ? who.receivers : g.group;
    const int base = g.nested ? who.first_receiver : who.group;
    const int64_t total = g.nested ? region.count : region.box_count;
    const int64_t start = g.nested ? 0 : region.position;
    const int64_t end = start + region.count;
    const int64_t count = std::ssize(offsets);
    // Single elements should not always fall to the first ranks.
    const int64_t rotation = total < count ? rotation_ : 0;
    // A rank with a larger share receives more terms. It makes up for that only
    // if it needs the share, and so does not receive it afterwards.
    const int64_t unit =
        g.nested && total / count >= kPackAlignment * std::ssize(g.group)
            ? UnitOfCuts(total, count)
            : 1;
    const auto share_at = [&](int64_t element) {
      return BalancedPartAt(CeilDiv(total, unit), count, element / unit);
    };
    for (int64_t i = share_at(start), last = share_at(end - 1); i <= last;
         ++i) {
      const Interval share = Sliced(AlignedPart({0, total}, count, i, unit));
      const int64_t from = std::max(share.start, start);
      const int64_t to = std::min(share.start + share.size, end);
      if (from >= to) continue;
      visit(g.src_mesh.ranks()[base + offsets[(i + rotation) % count]],
            Interval{from - start, to - from});
    }
  }

  // Reduces this rank's share of a region, and passes it on.
  void ReduceShare(const Region& region, const Participants& who,
                   Interval part) {
    const Geometry& g = *g_;
    contributors_.clear();
    receivers_.clear();
    for (int offset : g.group)
      contributors_.push_back(g.src_mesh.ranks()[who.group + offset]);
    for (int offset : who.receivers)
      receivers_.push_back(g.dst_mesh.ranks()[who.first_receiver + offset]);
    const Piece output = PieceOf(Space::kOutput, region, part);
    const bool keeps = std::ranges::count(receivers_, topology_.rank) > 0;
    steps_.Reduce({dtype_, g.reduce_op, part.size, g.divisor, contributors_,
                   g.to_all, receivers_},
                  {PieceOf(Space::kInput, region, part)},
                  {&output, keeps ? 1U : 0U});
  }

  // Whether the task is a sum over the whole communicator that the backend may
  // do. By default, only one of large regions that one rank needs each.
  bool BackendSumsTask(Summation summation) const {
    const Geometry& g = *g_;
    const TransportTraits& traits = topology_.traits;
    if (!g.nested || g.group.size() == 1 ||
        std::ssize(g.group) != topology_.size ||
        !BackendAdds(dtype_, summation, traits)) {
      return false;
    }
    int64_t bytes = 0;
    for (const Region& region : g.held)
      bytes += region.count * DTypeSize(dtype_);
    const bool large = bytes > kSmallReductionBytes &&
                       bytes / topology_.size >= traits.direct_bytes;
    const bool scatters = g.copies.size() == 1;
    if (summation == Summation::kDefault) {
      return g.reduce_op == ReduceOp::kSum && scatters && large;
    }
    return (g.reduce_op == ReduceOp::kSum || g.reduce_op == ReduceOp::kMean) &&
           (g.to_all || (scatters && (large || traits.has_reduce_scatter)));
  }

  void SumOnBackend(BackendSums& sums, bool may_stage) const {
    std::vector<BackendSums::Term> terms;
    for (const Region& region : g_->held) {
      const Interval part = Sliced({0, region.count});
      if (part.size == 0) continue;
      terms.push_back({g_->dst_mesh.ranks()[g_->FirstReceiver(region)],
                       PieceOf(Space::kInput, region, part),
                       PieceOf(Space::kOutput, region, part)});
    }
    if (!g_->to_all) return sums.ToEach(dtype_, terms, may_stage);
    for (const BackendSums::Term& term : terms) {
      sums.ToAll(dtype_, term.src, term.dst);
    }
  }

  void AddReductions() {
    const Geometry& g = *g_;
    const int me = topology_.rank;
    for (const Region& region : g.held) {
      const std::optional<Participants> who = ParticipantsOf(region);
      const int member = g.src_member.value_or(0);
      if (!who || who->group !=
                      member - OffsetAlong(g.src_mesh, g.reduced_dims, member))
        continue;
      ForEachShare(region, *who, [&](int reducer, Interval part) {
        if (reducer == me) {
          ReduceShare(region, *who, part);
        } else {
          steps_.Contribute(reducer, {PieceOf(Space::kInput, region, part)});
        }
      });
    }
    for (const Region& region : g.needed) {
      const std::optional<Participants> who = ParticipantsOf(region);
      if (!who) continue;
      ForEachShare(region, *who, [&](int reducer, Interval part) {
        if (reducer == me) return;
        steps_.Receive(reducer, g.to_all,
                       {PieceOf(Space::kOutput, region, part)});
      });
    }
  }

  const Topology& topology_;
  const bool uncut_;
  const int64_t bound_;
  BoxPlan plan_;
  ReduceScatter steps_;
  BackendSums sums_;
  int64_t step_ = 0;
  int64_t used_ = 0;  // Of the bound, in this step.
  int64_t fill_used_ = 0;
  int64_t scale_used_ = 0;
  // Grows with each task, to spread the work over replicas and reducers.
  int64_t rotation_ = 0;
  std::vector<int> contributors_;  // Of one share. Kept for their capacity.
  std::vector<int> receivers_;

  // The task at hand.
  const Geometry* g_ = nullptr;
  DType dtype_ = DType::kU8;
  bool on_backend_ = false;
  uint32_t tensor_ = 0;
  int64_t slices_ = 1;
  int64_t slice_ = 0;
};

}  // namespace

BoxPlan PlanBoxes(absl::Span<const BoxTask> tasks, const Topology& topology,
                  bool uncut) {
  return Planner(topology, uncut).Run(tasks);
}

}  // namespace treecomm::internal
