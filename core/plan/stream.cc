#include "treecomm/core/plan/stream.h"

#include <algorithm>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

// The messages of a stream, which depend on the sizes of its pieces alone.
class Cuts {
 public:
  struct Cut {
    int64_t round;
    int64_t bytes;
    bool packed;
    size_t first_slice;
    size_t num_slices;
  };

  Cuts(absl::Span<const Piece> pieces, RoundSpan rounds, int64_t direct_bytes)
      : round_(rounds.first) {
    int64_t total = 0;
    uint32_t classes = 0;
    for (const Piece& piece : pieces) {
      total += piece.bytes;
      classes |= 1U << PackClass(piece.bytes, direct_bytes);
    }
    quota_ = CeilDiv(total, rounds.count);
    slices_.reserve(pieces.size());
    for (int c = 0; c < kNumPackClasses; ++c) {
      if ((classes >> c & 1) == 0) continue;
      for (size_t i = 0; i < pieces.size(); ++i) {
        if (PackClass(pieces[i].bytes, direct_bytes) == c) {
          Add(i, pieces[i].bytes, c != kLargeClass);
        }
      }
    }
  }

  absl::Span<const Cut> cuts() const { return cuts_; }

  // Adds the parts of `pieces` that a message holds.
  Operand Select(const Cut& cut, absl::Span<const Piece> pieces,
                 Plan& plan) const {
    const Operand operand = {static_cast<uint32_t>(plan.pieces.size()),
                             static_cast<uint32_t>(cut.num_slices)};
    for (size_t i = 0; i < cut.num_slices; ++i) {
      const Slice& slice = slices_[cut.first_slice + i];
      plan.pieces.push_back(pieces[slice.piece].Part(slice.start, slice.bytes));
    }
    return operand;
  }

 private:
  struct Slice {
    size_t piece;
    int64_t start;
    int64_t bytes;
  };

  void Add(size_t piece, int64_t bytes, bool packed) {
    for (int64_t start = 0; start < bytes;) {
      if (used_ >= quota_) {
        ++round_;
        used_ = 0;
      }
      // Never through an element.
      const int64_t size =
          std::min(bytes - start, AlignUp(quota_ - used_, kPackAlignment));
      if (!packed || cuts_.empty() || cuts_.back().round != round_) {
        cuts_.push_back({round_, 0, packed, slices_.size(), 0});
      }
      slices_.push_back({piece, start, size});
      cuts_.back().bytes += size;
      ++cuts_.back().num_slices;
      used_ += size;
      start += size;
    }
  }

  std::vector<Cut> cuts_;
  std::vector<Slice> slices_;
  int64_t quota_ = 0;
  int64_t round_;
  int64_t used_ = 0;
};

void AddMessage(const Cuts& cuts, const Cuts::Cut& cut, Transfer::Kind kind,
                int peer, bool sends, absl::Span<const Piece> pieces,
                Plan& plan) {
  Message message = {kind, peer, cut.bytes};
  (sends ? message.src : message.dst) = cuts.Select(cut, pieces, plan);
  plan.RoundAt(cut.round).messages.push_back(message);
}

void PlanStream(Transfer::Kind kind, int peer, bool sends,
                absl::Span<const Piece> pieces, RoundSpan rounds,
                const Topology& topology, Plan& plan) {
  if (pieces.empty()) return;
  const Cuts cuts(pieces, rounds, topology.traits.direct_bytes);
  for (const Cuts::Cut& cut : cuts.cuts()) {
    AddMessage(cuts, cut, kind, peer, sends, pieces, plan);
  }
}

bool HaveEqualSizes(absl::Span<const Pieces> lists) {
  return std::all_of(lists.begin(), lists.end(), [&](const Pieces& list) {
    return std::equal(
        list.begin(), list.end(), lists[0].begin(), lists[0].end(),
        [](const Piece& a, const Piece& b) { return a.bytes == b.bytes; });
  });
}

// Enough to keep every link busy.
constexpr int kRootsAtOnce = 16;

// A broadcast from each rank. Where they need several rounds, groups of roots
// take turns, so that the messages do not number roots times rounds.
void PlanBroadcasts(absl::Span<const Pieces> pieces, RoundSpan rounds,
                    const Topology& topology, Plan& plan) {
  const bool takes_turns = rounds.count > 1 && topology.size > kRootsAtOnce;
  int first = 0;
  int64_t bytes = 0;
  for (int end = 1; end <= topology.size; ++end) {
    for (const Piece& piece : pieces[end - 1]) bytes += piece.bytes;
    const bool full = takes_turns && end - first >= kRootsAtOnce &&
                      bytes >= 4 * topology.staging_bytes;
    if (!full && end < topology.size) continue;
    if (takes_turns) rounds.count = RoundsFor(bytes, topology).count;
    for (; first < end; ++first) {
      PlanBroadcast(pieces[first], first, rounds, topology, plan);
    }
    rounds.first += rounds.count;
    bytes = 0;
  }
}

}  // namespace

RoundSpan RoundsFor(int64_t bytes, const Topology& topology) {
  return {0, std::max<int64_t>(CeilDiv(bytes, topology.staging_bytes), 1)};
}

Pieces WholePieces(Space space, TensorTable table, uint32_t first,
                   uint32_t count) {
  Pieces pieces;
  pieces.reserve(count);
  for (uint32_t i = first; i < first + count; ++i) {
    pieces.push_back({space, i, Piece::kWhole, 0, table[i]->num_bytes()});
  }
  return pieces;
}

void PlanSend(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan) {
  PlanStream(Transfer::Kind::kSend, peer, true, pieces, rounds, topology, plan);
}

void PlanRecv(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan) {
  PlanStream(Transfer::Kind::kRecv, peer, false, pieces, rounds, topology,
             plan);
}

void PlanBroadcast(absl::Span<const Piece> pieces, int root, RoundSpan rounds,
                   const Topology& topology, Plan& plan) {
  if (topology.size == 1) return;
  PlanStream(Transfer::Kind::kBroadcast, root, root == topology.rank, pieces,
             rounds, topology, plan);
}

RoundSpan RoundsOfAllGather(absl::Span<const Pieces> pieces,
                            const Topology& topology) {
  int64_t total = 0;
  for (const Pieces& list : pieces) {
    for (const Piece& piece : list) total += piece.bytes;
  }
  // A flat all-gather has this rank's bytes on both sides.
  if (topology.traits.has_all_gather) total += total / topology.size;
  return RoundsFor(total, topology);
}

bool PlanAllGather(absl::Span<const Pieces> pieces,
                   absl::Span<const Piece> joined, RoundSpan rounds,
                   const Topology& topology, Plan& plan) {
  const bool takes_turns = rounds.count > 1 && topology.size > kRootsAtOnce;
  if (!topology.traits.has_all_gather || topology.size == 1 ||
      !HaveEqualSizes(pieces) || (takes_turns && joined.empty())) {
    PlanBroadcasts(pieces, rounds, topology, plan);
    return false;
  }
  const Pieces& mine = pieces[topology.rank];
  const Cuts cuts(mine, rounds, topology.traits.direct_bytes);
  for (const Cuts::Cut& cut : cuts.cuts()) {
    if (!cut.packed && joined.empty()) {
      for (int root = 0; root < topology.size; ++root) {
        AddMessage(cuts, cut, Transfer::Kind::kBroadcast, root,
                   root == topology.rank, pieces[root], plan);
      }
      continue;
    }
    Message message = {Transfer::Kind::kAllGather, 0, cut.bytes,
                       cuts.Select(cut, mine, plan)};
    message.dst.first = plan.pieces.size();
    for (int rank = 0; rank < topology.size; ++rank) {
      if (rank != topology.rank) {
        cuts.Select(cut, pieces[rank], plan);
      } else if (!joined.empty()) {
        cuts.Select(cut, joined, plan);
      } else {
        plan.AddOperand({Space::kNowhere, 0, Piece::kWhole, 0, cut.bytes});
      }
    }
    message.dst.count = plan.pieces.size() - message.dst.first;
    plan.RoundAt(cut.round).messages.push_back(message);
  }
  return !joined.empty();
}

}  // namespace treecomm::internal
