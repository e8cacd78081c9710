#include "treecomm/core/plan/box_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/box_geometry.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/reduce_layout.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {
namespace {

// Collects the pieces of one round, and turns them into messages.
class RoundBuilder {
 public:
  explicit RoundBuilder(const Topology& topology) : topology_(topology) {}

  void Send(int rank, const Piece& piece) {
    PeerOf(rank).sends.push_back(piece);
  }
  void Recv(int rank, const Piece& piece) {
    PeerOf(rank).recvs.push_back(piece);
  }

  // A piece that goes from `root` to all: its destination, if that is another
  // rank, and else its source. `place` is then where this rank's copy goes.
  void Share(int root, const Piece& piece, const Piece& place, bool may_join) {
    shared_.resize(topology_.size);
    shared_[root].push_back(piece);
    if (root == topology_.rank) {
      places_.push_back(place);
      if (piece.space == Space::kInput) own_moves_.push_back({piece, place});
    }
    may_join_ &= may_join;
  }

  void Flush(int64_t round, Plan& plan) {
    std::sort(touched_.begin(), touched_.end());
    for (int rank : touched_) {
      Peer& peer = peers_[rank];
      PlanSend(peer.sends, rank, {round, 1}, topology_, plan);
      PlanRecv(peer.recvs, rank, {round, 1}, topology_, plan);
      peer.sends.clear();
      peer.recvs.clear();
    }
    touched_.clear();
    if (!may_join_) places_.clear();
    if (!shared_.empty() &&
        !PlanAllGather(shared_, places_, {round, 1}, topology_, plan)) {
      plan.moves.insert(plan.moves.end(), own_moves_.begin(), own_moves_.end());
    }
    shared_.clear();
    places_.clear();
    own_moves_.clear();
    may_join_ = true;
  }

 private:
  struct Peer {
    Pieces sends;
    Pieces recvs;
  };

  Peer& PeerOf(int rank) {
    peers_.resize(topology_.size);
    Peer& peer = peers_[rank];
    if (peer.sends.empty() && peer.recvs.empty()) touched_.push_back(rank);
    return peer;
  }

  const Topology& topology_;
  std::vector<Peer> peers_;
  std::vector<int> touched_;
  std::vector<Pieces> shared_;
  Pieces places_;
  std::vector<Move> own_moves_;  // Unless the collective fills the places.
  bool may_join_ = true;
};

// The index of the BalancedPart that has an element.
int64_t BalancedPartAt(int64_t length, int64_t parts, int64_t element) {
  const int64_t least = length / parts;
  const int64_t extra = length % parts;
  return element < extra * (least + 1) ? element / (least + 1)
                                       : (element - extra) / least;
}

// Leaves room to align each peer's messages, and large pieces.
int64_t BoundWithoutPadding(const Topology& topology) {
  const int64_t bound = topology.staging_bytes;
  return bound - bound / 128 -
         std::min(4 * kPackAlignment * topology.size, bound / 4);
}

// Tensors fill a step, of two rounds, until its staging could pass the bound;
// one that alone could is sliced over several. Every rank counts the same way.
class Planner {
 public:
  explicit Planner(const Topology& topology)
      : topology_(topology), first_(topology), second_(topology) {}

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
    const int64_t bound = BoundWithoutPadding(topology_);
    for (const BoxTask& task : tasks) {
      tensor_ = plan_.results.size();
      g_ = of_task[tensor_];
      dtype_ = task.dtype;
      AddResult();
      int64_t cost = g_->cost * DTypeSize(dtype_);
      // Moves too must leave a third to the scratch of reductions.
      if (reduces && g_->group.size() == 1) cost += cost / 2;
      slices_ = std::max<int64_t>(CeilDiv(cost, bound), 1);
      for (slice_ = 0; slice_ < slices_; ++slice_) {
        const int64_t more = CeilDiv(cost, slices_);
        if (used_ + more > bound) NextStep();
        used_ += more;
        g_->group.size() == 1 ? AddMoves() : AddReductions();
      }
      // Ranks may differ in their tasks that stay local.
      if (cost > 0) ++turn_;
    }
    NextStep();
    return std::move(plan_);
  }

 private:
  void NextStep() {
    first_.Flush(2 * step_, plan_.exchange);
    second_.Flush(2 * step_ + 1, plan_.exchange);
    ++step_;
    used_ = 0;
    scratch_used_ = 0;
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
    const Interval part = BalancedPart(elements.size, slices_, slice_);
    return {elements.start + part.start, part.size};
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
    if (g_->factor != 1)
      FoldWhole(ReduceOp::kMean, count, plan_.scale, scale_used_);
    if (g_->needed.size() == 1 && g_->group.size() == 1 && !g_->fill &&
        HolderOf(g_->needed[0], *g_->dst_member) == topology_.rank) {
      result.view = g_->needed[0].src_box;
    }
  }

  // Writes an identity into the output or, for a mean, scales it.
  void FoldWhole(ReduceOp op, int64_t count, Plan& plan, int64_t& used) const {
    const int64_t size = DTypeSize(dtype_);
    // Each part is read, and written.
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
           scales ? 1U : 0U, operand, g_->factor, 1});
      if (scales) plan.sources.push_back({operand, topology_.rank});
      start += part;
      used += AlignUp(part * size, kPackAlignment);
    }
  }

  // The replica whose turn it is, for the `copy`-th needer of a region.
  int ReplicaFor(const Region& region, size_t copy) const {
    return g_->replicas[(turn_ + region.ordinal + copy) % g_->replicas.size()];
  }

  // The rank from which a member of the destination gets a region.
  int HolderOf(const Region& region, int needer) const {
    const Geometry& g = *g_;
    if (g.same_mesh) {
      return g.src_mesh
          .ranks()[region.src_offset + g.lane_offset +
                   OffsetAlong(g.src_mesh, g.replica_dims, needer)];
    }
    const int rank = g.dst_mesh.ranks()[needer];
    const std::optional<int> own = g.src_mesh.IndexOf(rank);
    if (own &&
        OffsetAlong(g.src_mesh, g.src_shard_dims, *own) == region.src_offset)
      return rank;
    const auto copy =
        std::lower_bound(g.copies.begin(), g.copies.end(),
                         OffsetAlong(g.dst_mesh, g.copy_dims, needer));
    return g.src_mesh.ranks()[region.src_offset +
                              ReplicaFor(region, copy - g.copies.begin())];
  }

  void AddMoves() {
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
        // A sole holder's result may be its input, which nothing may write.
        first_.Share(holder,
                     holder == me ? PieceOf(Space::kInput, region, part) : dst,
                     dst, !g.has_sole_holder);
      } else if (holder != me) {
        first_.Recv(holder, dst);
      }
    }
    if (g.to_all) return;
    for (const Region& region : g.held) {
      const Interval part = Sliced({0, region.count});
      if (part.size == 0) continue;
      const int first = g.FirstNeeder(region);
      for (int copy : g.same_mesh ? g.copies_in_line : g.copies) {
        const int rank = g.dst_mesh.ranks()[first + copy];
        if (rank != me && HolderOf(region, first + copy) == me) {
          first_.Send(rank, PieceOf(Space::kInput, region, part));
        }
      }
    }
  }

  // Who works on a region. Each is a list of offsets from a member.
  struct Crew {
    int group;  // In the source mesh.
    int first_needer;
    absl::Span<const int> needers;
  };

  // Nothing if this rank's replica has no part in the region.
  std::optional<Crew> CrewOf(const Region& region) const {
    const Geometry& g = *g_;
    const int base = region.src_offset + g.lane_offset;
    const int first = g.FirstNeeder(region);
    if (!g.aligned) return Crew{base + ReplicaFor(region, 0), first, g.copies};
    const int replica =
        OffsetAlong(g.src_mesh, g.replica_dims, g.src_member.value_or(0));
    if (OffsetAlong(g.src_mesh, g.replica_dims, first + g.copies_in_line[0]) !=
        replica) {
      return std::nullopt;
    }
    return Crew{base + replica, first, g.copies_in_line};
  }

  // Calls `visit(rank, elements)` for each reducer of a region. If aligned, its
  // needers share it out. Otherwise its group shares out the whole source box.
  template <typename Visit>
  void ForEachShare(const Region& region, const Crew& crew, Visit visit) const {
    const Geometry& g = *g_;
    const absl::Span<const int> offsets = g.aligned ? crew.needers : g.group;
    const int base = g.aligned ? crew.first_needer : crew.group;
    const int64_t total = g.aligned ? region.count : region.box_count;
    const int64_t start = g.aligned ? 0 : region.position;
    const int64_t end = start + region.count;
    const int64_t count = std::ssize(offsets);
    // Single elements should not always fall to the first ranks.
    const int64_t turn = total < count ? turn_ : 0;
    const int64_t last = BalancedPartAt(total, count, end - 1);
    for (int64_t i = BalancedPartAt(total, count, start); i <= last; ++i) {
      const Interval share = Sliced(BalancedPart(total, count, i));
      const int64_t from = std::max(share.start, start);
      const int64_t to = std::min(share.start + share.size, end);
      if (from >= to) continue;
      visit(g.src_mesh.ranks()[base + offsets[(i + turn) % count]],
            Interval{from - start, to - from});
    }
  }

  Piece NewScratch(int64_t count) {
    // Padding would multiply the size of small pieces.
    constexpr int64_t kLeastPadded = 4096;
    const int64_t size = DTypeSize(dtype_);
    const int64_t bytes = count * size;
    const Piece piece = Piece::Scratch(
        AlignUp(scratch_used_, bytes < kLeastPadded ? size : kPackAlignment),
        bytes);
    scratch_used_ = piece.offset + piece.bytes;
    plan_.exchange.scratch_bytes =
        std::max(plan_.exchange.scratch_bytes, scratch_used_);
    return piece;
  }

  // Reduces this rank's share of a region, and passes it on.
  void ReduceShare(const Region& region, const Crew& crew, Interval part) {
    const Geometry& g = *g_;
    const int me = topology_.rank;
    Plan& plan = plan_.exchange;
    const auto first_source = static_cast<uint32_t>(plan.sources.size());
    for (int offset : g.group) {
      const int rank = g.src_mesh.ranks()[crew.group + offset];
      const Piece source = rank == me ? PieceOf(Space::kInput, region, part)
                                      : NewScratch(part.size);
      if (rank != me) first_.Recv(rank, source);
      plan.sources.push_back({plan.AddOperand(source), rank});
    }
    const bool needs =
        g.dst_member &&
        std::binary_search(crew.needers.begin(), crew.needers.end(),
                           *g.dst_member - crew.first_needer);
    const Piece result =
        needs ? PieceOf(Space::kOutput, region, part) : NewScratch(part.size);
    plan.RoundAt(2 * step_).folds.push_back(
        {dtype_, g.reduce_op, part.size, first_source,
         static_cast<uint32_t>(g.group.size()), plan.AddOperand(result), 1,
         g.divisor});
    if (g.to_all) return;
    for (int offset : crew.needers) {
      const int rank = g.dst_mesh.ranks()[crew.first_needer + offset];
      if (rank != me) second_.Send(rank, result);
    }
  }

  // A reduce-scatter over the whole communicator, of large enough parts. Every
  // rank then holds every region, and one needs it.
  bool BackendSums() const {
    const Geometry& g = *g_;
    if (!g.aligned || g.reduce_op != ReduceOp::kSum || g.copies.size() != 1 ||
        std::ssize(g.group) != topology_.size || !BackendMayAdd(dtype_) ||
        (topology_.traits.summable_dtypes >> static_cast<int>(dtype_) & 1) ==
            0) {
      return false;
    }
    int64_t bytes = 0;
    for (const Region& region : g.held)
      bytes += region.count * DTypeSize(dtype_);
    return bytes > kSmallReductionBytes &&
           bytes / topology_.size >= topology_.traits.direct_bytes;
  }

  void SumOnBackend() {
    Plan& plan = plan_.exchange;
    for (const Region& region : g_->held) {
      const Interval part = Sliced({0, region.count});
      if (part.size == 0) continue;
      const int root = g_->dst_mesh.ranks()[g_->FirstNeeder(region)];
      const Piece src = PieceOf(Space::kInput, region, part);
      Message message = {Transfer::Kind::kReduce, root, src.bytes,
                         plan.AddOperand(src),    {},   dtype_};
      if (root == topology_.rank) {
        message.dst = plan.AddOperand(PieceOf(Space::kOutput, region, part));
      }
      plan.RoundAt(2 * step_).messages.push_back(message);
    }
  }

  void AddReductions() {
    if (BackendSums()) return SumOnBackend();
    const Geometry& g = *g_;
    const int me = topology_.rank;
    for (const Region& region : g.held) {
      const std::optional<Crew> crew = CrewOf(region);
      const int member = g.src_member.value_or(0);
      if (!crew || crew->group !=
                       member - OffsetAlong(g.src_mesh, g.reduced_dims, member))
        continue;
      ForEachShare(region, *crew, [&](int reducer, Interval part) {
        if (reducer == me) {
          ReduceShare(region, *crew, part);
        } else {
          first_.Send(reducer, PieceOf(Space::kInput, region, part));
        }
      });
    }
    for (const Region& region : g.needed) {
      const std::optional<Crew> crew = CrewOf(region);
      if (!crew) continue;
      ForEachShare(region, *crew, [&](int reducer, Interval part) {
        const Piece piece = PieceOf(Space::kOutput, region, part);
        if (g.to_all) {
          second_.Share(reducer, piece, piece, true);
        } else if (reducer != me) {
          second_.Recv(reducer, piece);
        }
      });
    }
  }

  const Topology& topology_;
  BoxPlan plan_;
  // Parts travel in a step's first round, and reduced shares in its second.
  RoundBuilder first_;
  RoundBuilder second_;
  int64_t step_ = 0;
  int64_t used_ = 0;
  int64_t scratch_used_ = 0;
  int64_t fill_used_ = 0;
  int64_t scale_used_ = 0;
  int64_t turn_ = 0;

  // The task at hand.
  const Geometry* g_ = nullptr;
  DType dtype_ = DType::kU8;
  uint32_t tensor_ = 0;
  int64_t slices_ = 1;
  int64_t slice_ = 0;
};

}  // namespace

BoxPlan PlanBoxes(absl::Span<const BoxTask> tasks, const Topology& topology) {
  return Planner(topology).Run(tasks);
}

}  // namespace treecomm::internal
