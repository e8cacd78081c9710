#include "treecomm/core/plan/halves_by_levels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "treecomm/core/plan/levels.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {
namespace {

using Segment = ReduceLayout::Segment;

constexpr int64_t kHalfBytes = 2;
constexpr int64_t kSumBytes = 4;
// Cuts fall on multiples of this many elements.
constexpr int64_t kUnit = kPackAlignment / kHalfBytes;

// Some elements of a segment, and where they start in their step.
struct Slice {
  const Segment& segment;
  Interval elements;
  int64_t position;
};

// Segments end to end, each padded to whole units.
class Line {
 public:
  explicit Line(absl::Span<const Segment* const> segments)
      : segments_(segments) {
    for (const Segment* segment : segments) {
      starts_.push_back(length_);
      length_ += AlignUp(segment->count, kUnit);
    }
  }

  int64_t length() const { return length_; }

  // Adds the slices of `range`, with positions that are `shift` past their own.
  void AddSlices(Interval range, int64_t shift,
                 std::vector<Slice>& slices) const {
    if (range.size <= 0) return;
    const int64_t end = range.start + range.size;
    size_t i = std::ranges::upper_bound(starts_, range.start) - starts_.begin();
    for (--i; i < starts_.size() && starts_[i] < end; ++i) {
      const int64_t from = std::max(range.start, starts_[i]);
      const int64_t to = std::min(end, starts_[i] + segments_[i]->count);
      slices.push_back(
          {*segments_[i], {from - starts_[i], to - from}, from + shift});
    }
  }

 private:
  const absl::Span<const Segment* const> segments_;
  std::vector<int64_t> starts_;
  int64_t length_ = 0;
};

// A step has a part of the packed line, and then one of the direct line.
// Intervals count its elements, unless they say otherwise.
class Planner {
 public:
  Planner(const ReduceLayout& layout, absl::Span<const Segment* const> packed,
          absl::Span<const Segment* const> direct, const Topology& topology)
      : layout_(layout),
        topology_(topology),
        levels_(topology),
        last_(levels_.count() - 1),
        packed_(packed),
        direct_(direct) {}

  std::optional<Plan> Run() && {
    const int64_t bound = topology_.staging_bytes;
    if (Arrange(packed_.length() + direct_.length()) > bound / 2) {
      return std::nullopt;
    }
    int64_t steps = CeilDiv(Arrange(1), bound);
    while (Arrange(steps) > bound) steps += CeilDiv(steps, 16);
    for (step_ = 0; step_ < steps; ++step_) {
      of_packed_ = AlignedPart({0, packed_.length()}, steps, step_, kUnit);
      of_direct_ = AlignedPart({0, direct_.length()}, steps, step_, kUnit);
      ranges_ = levels_.Divide(of_packed_.size + of_direct_.size, kUnit);
      AddWithinNode();
      for (int level = 1; level <= last_; ++level) AddBetweenNodes(level);
      for (int level = 0; level <= last_; ++level) Gather(level);
    }
    return std::move(plan_);
  }

 private:
  // What one level keeps in scratch.
  struct Buffers {
    int64_t stride;    // The bytes of the largest part of one member.
    int64_t received;  // Those of all other members.
    // The f32 sum of them, for the next level. A round reads that of one step
    // and writes that of the next, so there are two.
    int64_t sums[2];
  };

  // Lays out the scratch for so many steps, and returns all that the busiest
  // rank then uses of the bound.
  int64_t Arrange(int64_t steps) {
    const auto largest = [](int64_t length, int64_t parts) {
      return AlignUp(CeilDiv(length, parts), kUnit);
    };
    const int64_t packed = largest(packed_.length(), steps);
    int64_t part = packed + largest(direct_.length(), steps);
    // What is packed is staged as input, as result, and in each gather.
    int64_t staged = packed;
    int64_t& scratch = plan_.scratch_bytes = 0;
    const auto take = [&](int64_t bytes) {
      return std::exchange(scratch, scratch + bytes);
    };
    buffers_.clear();
    for (int level = 0; level <= last_; ++level) {
      staged += std::min(packed, part);
      part = largest(part, levels_.size(level));
      const int64_t stride = part * (level == 0 ? kHalfBytes : kSumBytes);
      const int64_t sum = level < last_ ? part * kSumBytes : 0;
      buffers_.push_back({stride,
                          take(stride * (levels_.size(level) - 1)),
                          {take(sum), take(steps > 1 ? sum : 0)}});
    }
    return scratch + (staged + std::min(packed, part)) * kHalfBytes;
  }

  std::vector<Slice> SlicesOf(Interval range) const {
    const int64_t end = range.start + range.size;
    const int64_t seam = of_packed_.size;
    const int64_t from = std::max(range.start, seam);
    std::vector<Slice> slices;
    packed_.AddSlices(
        {of_packed_.start + range.start, std::min(end, seam) - range.start},
        -of_packed_.start, slices);
    direct_.AddSlices({of_direct_.start + from - seam, end - from},
                      seam - of_direct_.start, slices);
    return slices;
  }

  Pieces PiecesOf(const Slice& slice, Space space) const {
    return layout_.PiecesOf(slice.segment, slice.elements, space);
  }

  Interval PartOf(int level, int member) const {
    return AlignedPart(ranges_[level], levels_.size(level), member, kUnit);
  }

  static Interval RangeOf(const Slice& slice) {
    return {slice.position, slice.elements.size};
  }

  // Where some of this rank's part arrives from another member.
  Piece Received(int level, int member, Interval range) const {
    const int64_t size = level == 0 ? kHalfBytes : kSumBytes;
    const int place = member - (member > levels_.index(level) ? 1 : 0);
    return Piece::Scratch(buffers_[level].received +
                              place * buffers_[level].stride +
                              (range.start - ranges_[level + 1].start) * size,
                          range.size * size);
  }

  Piece Sum(int level, Interval range) const {
    return Piece::Scratch(
        buffers_[level].sums[step_ % 2] +
            (range.start - ranges_[level + 1].start) * kSumBytes,
        range.size * kSumBytes);
  }

  // Completes `fold` with the sources for `range`: `own`, and what arrived.
  void AddFold(int level, Interval range, const Pieces& own, Fold fold) {
    fold.count = range.size;
    fold.first_source = plan_.sources.size();
    fold.num_sources = levels_.size(level);
    for (int member = 0; member < levels_.size(level); ++member) {
      plan_.sources.push_back(
          {member == levels_.index(level)
               ? plan_.AddPieces(own)
               : plan_.AddOperand(Received(level, member, range)),
           levels_.group(level)[member]});
    }
    plan_.RoundAt(step_ + level).folds.push_back(fold);
  }

  void AddWithinNode() {
    RoundBuilder round(topology_, /*packs=*/false, step_, plan_);
    const std::vector<Slice> mine = SlicesOf(ranges_[1]);
    for (int member = 0; member < levels_.size(0); ++member) {
      const int peer = levels_.group(0)[member];
      if (peer == topology_.rank) continue;
      for (const Slice& slice : SlicesOf(PartOf(0, member))) {
        round.Send(peer, PiecesOf(slice, Space::kInput));
      }
      for (const Slice& slice : mine) {
        round.Recv(peer, {Received(0, member, RangeOf(slice))});
      }
    }
    for (const Slice& slice : mine) {
      const DType dtype = slice.segment.dtype;
      AddFold(0, RangeOf(slice), PiecesOf(slice, Space::kInput),
              last_ == 0 ? Fold{.dtype = dtype,
                                .op = slice.segment.op,
                                .dst = OutputOf(slice)}
                         : Fold{.dtype = dtype,
                                .op = ReduceOp::kSum,
                                .dst = plan_.AddOperand(Sum(0, RangeOf(slice))),
                                .result = DType::kF32});
    }
  }

  // The padding between segments travels and is added too, but is never read.
  void AddBetweenNodes(int level) {
    RoundBuilder round(topology_, /*packs=*/false, step_ + level, plan_);
    const Interval mine = ranges_[level + 1];
    for (int member = 0; member < levels_.size(level); ++member) {
      const int peer = levels_.group(level)[member];
      if (peer == topology_.rank) continue;
      const Interval theirs = PartOf(level, member);
      if (theirs.size > 0) round.Send(peer, {Sum(level - 1, theirs)});
      if (mine.size > 0) round.Recv(peer, {Received(level, member, mine)});
    }
    if (mine.size == 0) return;
    if (level < last_) {
      return AddFold(level, mine, {Sum(level - 1, mine)},
                     {.dtype = DType::kF32,
                      .op = ReduceOp::kSum,
                      .dst = plan_.AddOperand(Sum(level, mine))});
    }
    for (const Slice& slice : SlicesOf(mine)) {
      const int divisor =
          slice.segment.op == ReduceOp::kMean ? topology_.size : 1;
      AddFold(level, RangeOf(slice), {Sum(level - 1, RangeOf(slice))},
              {.dtype = DType::kF32,
               .op = ReduceOp::kMean,
               .dst = OutputOf(slice),
               .divisor = static_cast<double>(divisor),
               .result = slice.segment.dtype});
    }
  }

  Operand OutputOf(const Slice& slice) {
    return plan_.AddPieces(PiecesOf(slice, Space::kOutput));
  }

  // The last level is the first to gather.
  void Gather(int level) {
    RoundBuilder round(topology_, /*packs=*/false,
                       step_ + 2 * last_ + 1 - level, plan_);
    for (int member = 0; member < levels_.size(level); ++member) {
      for (const Slice& slice : SlicesOf(PartOf(level, member))) {
        const Pieces pieces = PiecesOf(slice, Space::kOutput);
        if (member == levels_.index(level)) {
          round.SendToEach(levels_.group(level), pieces);
        } else {
          round.Recv(levels_.group(level)[member], pieces);
        }
      }
    }
  }

  const ReduceLayout& layout_;
  const Topology& topology_;
  const Levels levels_;
  const int last_;  // Level.
  const Line packed_;
  const Line direct_;
  std::vector<Buffers> buffers_;  // By level.
  Plan plan_;

  // The step at hand, its parts of the two lines, and how the levels divide it.
  int64_t step_ = 0;
  Interval of_packed_;
  Interval of_direct_;
  std::vector<Interval> ranges_;
};

}  // namespace

std::optional<Plan> PlanHalvesByLevels(const ReduceLayout& layout,
                                       absl::Span<const Segment* const> packed,
                                       absl::Span<const Segment* const> direct,
                                       const Topology& topology) {
  return Planner(layout, packed, direct, topology).Run();
}

}  // namespace treecomm::internal
