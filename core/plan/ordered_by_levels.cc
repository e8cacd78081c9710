#include "treecomm/core/plan/ordered_by_levels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "treecomm/core/plan/levels.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {
namespace {

using Segment = ReduceLayout::Segment;

// Intervals count the bytes of the packed input, unless they are `elements`.
class Planner {
 public:
  Planner(const ReduceLayout& layout, bool gets_result,
          const Topology& topology)
      : layout_(layout),
        gets_result_(gets_result),
        topology_(topology),
        levels_(topology),
        ranges_(levels_.Divide(AlignUp(layout.flat_bytes, kPackAlignment),
                               kPackAlignment)) {}

  // For the busiest rank. A round stages no more than it received before.
  int64_t Cost() const {
    int64_t scratch = 0;
    int64_t ranks = 1;
    int64_t units = ranges_[0].size / kPackAlignment;
    for (int level = 0; level < levels_.count(); ++level) {
      ranks *= levels_.size(level);
      units = CeilDiv(units, levels_.size(level));
      scratch += ranks * units * kPackAlignment;
    }
    return 2 * (scratch + AlignUp(layout_.result_bytes, kPackAlignment));
  }

  Plan Run() && {
    if (!gets_result_)
      plan_.scratch_bytes = AlignUp(layout_.result_bytes, kPackAlignment);
    for (int level = 0; level < levels_.count(); ++level) Scatter(level);
    FoldShare();
    for (int level = 0; level < levels_.count(); ++level) Gather(level);
    return std::move(plan_);
  }

 private:
  Interval PartOf(int level, int member) const {
    return AlignedPart(ranges_[level], levels_.size(level), member,
                       kPackAlignment);
  }

  template <typename Visit>
  void ForEachSlice(Interval range, Visit visit) const {
    for (const Segment& segment : layout_.segments) {
      const int64_t size = segment.in_size();
      const int64_t from = std::max(range.start, segment.flat_offset);
      const int64_t to = std::min(range.start + range.size,
                                  segment.flat_offset + segment.count * size);
      if (from >= to) continue;
      visit(segment,
            Interval{(from - segment.flat_offset) / size, (to - from) / size});
    }
  }

  Pieces PiecesOf(const Segment& segment, Interval elements,
                  Space space) const {
    if (space == Space::kInput || gets_result_) {
      return layout_.PiecesOf(segment, elements, space);
    }
    return {
        Piece::Scratch(layout_.result_offsets[layout_.order[segment.first]] +
                           elements.start * segment.out_size(),
                       elements.size * segment.out_size())};
  }

  Pieces TensorPieces(Space space, Interval range) const {
    Pieces pieces;
    ForEachSlice(range, [&](const Segment& segment, Interval elements) {
      const Pieces more = PiecesOf(segment, elements, space);
      pieces.insert(pieces.end(), more.begin(), more.end());
    });
    return pieces;
  }

  // Where this rank has that range of one of the contributions that it holds.
  Pieces Contribution(size_t index, Interval range) const {
    if (const std::optional<int64_t> origin = origins_[index]) {
      return {Piece::Scratch(*origin + range.start, range.size)};
    }
    Pieces pieces = TensorPieces(Space::kInput, range);
    if (const int64_t rest = range.size - TotalBytes(pieces); rest > 0) {
      pieces.push_back(Piece::Padding(rest));
    }
    return pieces;
  }

  // Gives each member its part of all the contributions that this rank holds.
  void Scatter(int level) {
    RoundBuilder round(topology_, /*packs=*/false, level, plan_);
    const Interval mine = ranges_[level + 1];
    std::vector<std::optional<int64_t>> origins;
    for (int member = 0; member < levels_.size(level); ++member) {
      const int peer = levels_.group(level)[member];
      if (peer == topology_.rank) {
        origins.insert(origins.end(), origins_.begin(), origins_.end());
        continue;
      }
      const Interval theirs = PartOf(level, member);
      const int64_t start = plan_.scratch_bytes;
      Pieces sent;
      for (size_t i = 0; i < origins_.size(); ++i) {
        const Pieces more = Contribution(i, theirs);
        sent.insert(sent.end(), more.begin(), more.end());
        origins.emplace_back(plan_.scratch_bytes - mine.start);
        plan_.scratch_bytes += mine.size;
      }
      if (theirs.size > 0) round.Send(peer, sent);
      if (mine.size > 0) {
        round.Recv(peer, {Piece::Scratch(start, plan_.scratch_bytes - start)});
      }
    }
    origins_ = std::move(origins);
  }

  void FoldShare() {
    ForEachSlice(ranges_.back(), [&](const Segment& segment,
                                     Interval elements) {
      const int64_t size = segment.in_size();
      const Interval range = {segment.flat_offset + elements.start * size,
                              elements.size * size};
      const std::vector<int>& team = layout_.teams[segment.team];
      const auto first = static_cast<uint32_t>(plan_.sources.size());
      for (int rank : team) {
        const Pieces source = Contribution(levels_.PositionOf(rank), range);
        plan_.sources.push_back({plan_.AddPieces(source), rank});
      }
      plan_.RoundAt(levels_.count() - 1)
          .folds.push_back(
              {segment.dtype, segment.op, elements.size, first,
               static_cast<uint32_t>(team.size()),
               plan_.AddPieces(PiecesOf(segment, elements, Space::kOutput))});
      plan_.RoundAt(levels_.count() - 1).folds.back().team = segment.team;
    });
  }

  // The last level is the first to gather.
  void Gather(int level) {
    RoundBuilder round(topology_, /*packs=*/false,
                       2 * levels_.count() - 1 - level, plan_);
    const Pieces mine = TensorPieces(Space::kOutput, ranges_[level + 1]);
    if (!mine.empty()) round.SendToEach(levels_.group(level), mine);
    for (int member = 0; member < levels_.size(level); ++member) {
      const Pieces theirs = TensorPieces(Space::kOutput, PartOf(level, member));
      if (member == levels_.index(level) || theirs.empty()) continue;
      round.Recv(levels_.group(level)[member], theirs);
    }
  }

  const ReduceLayout& layout_;
  const bool gets_result_;
  const Topology& topology_;
  const Levels levels_;
  const std::vector<Interval> ranges_;
  // For each contribution that this rank holds, by position: where its byte 0
  // would be in scratch. Unset for this rank's own, which is the input.
  std::vector<std::optional<int64_t>> origins_ = {std::nullopt};
  Plan plan_;
};

}  // namespace

std::optional<Plan> PlanOrderedByLevels(const ReduceLayout& layout,
                                        bool gets_result,
                                        const Topology& topology) {
  Planner planner(layout, gets_result, topology);
  if (planner.Cost() > topology.staging_bytes) return std::nullopt;
  return std::move(planner).Run();
}

}  // namespace treecomm::internal
