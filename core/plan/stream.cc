#include "treecomm/core/plan/stream.h"

#include <algorithm>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

using Kind = Transfer::Kind;

// Divides a list of pieces into messages, by their sizes alone.
class Chunker {
 public:
  // One message.
  struct Chunk {
    int64_t round;
    int64_t bytes;
    bool packed;
    size_t first_slice;
    size_t num_slices;
  };

  Chunker(absl::Span<const Piece> pieces, RoundSpan rounds,
          int64_t direct_bytes)
      : round_(rounds.first) {
    int64_t total = 0;
    uint32_t classes = 0;
    for (const Piece& piece : pieces) {
      total += piece.bytes;
      classes |= 1U << PackClass(piece.bytes, direct_bytes);
    }
    bytes_per_round_ = CeilDiv(total, rounds.count);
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

  absl::Span<const Chunk> chunks() const { return chunks_; }

  // Adds the parts of `pieces` that a message holds.
  Operand Select(const Chunk& chunk, absl::Span<const Piece> pieces,
                 Plan& plan) const {
    const Operand operand = {static_cast<uint32_t>(plan.pieces.size()),
                             static_cast<uint32_t>(chunk.num_slices)};
    for (size_t i = 0; i < chunk.num_slices; ++i) {
      const Slice& slice = slices_[chunk.first_slice + i];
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
      if (used_ >= bytes_per_round_) {
        ++round_;
        used_ = 0;
      }
      // A multiple of the widest element, so that none is split.
      const int64_t size = std::min(
          bytes - start, AlignUp(bytes_per_round_ - used_, kPackAlignment));
      if (!packed || chunks_.empty() || chunks_.back().round != round_) {
        chunks_.push_back({round_, 0, packed, slices_.size(), 0});
      }
      slices_.push_back({piece, start, size});
      chunks_.back().bytes += size;
      ++chunks_.back().num_slices;
      used_ += size;
      start += size;
    }
  }

  std::vector<Chunk> chunks_;
  std::vector<Slice> slices_;
  int64_t bytes_per_round_ = 0;
  int64_t round_;
  int64_t used_ = 0;
};

void AddMessage(const Chunker& chunker, const Chunker::Chunk& chunk, Kind kind,
                int peer, bool sends, absl::Span<const Piece> pieces,
                Plan& plan) {
  Message message = {kind, peer, chunk.bytes};
  (sends ? message.src : message.dst) = chunker.Select(chunk, pieces, plan);
  plan.RoundAt(chunk.round).messages.push_back(message);
}

void PlanStream(Kind kind, int peer, bool sends, absl::Span<const Piece> pieces,
                RoundSpan rounds, const Topology& topology, Plan& plan) {
  if (pieces.empty()) return;
  const Chunker chunker(pieces, rounds, topology.traits.direct_bytes);
  for (const Chunker::Chunk& chunk : chunker.chunks()) {
    AddMessage(chunker, chunk, kind, peer, sends, pieces, plan);
  }
}

bool HaveEqualSizes(absl::Span<const Pieces> lists) {
  return std::all_of(lists.begin(), lists.end(), [&](const Pieces& list) {
    return std::equal(
        list.begin(), list.end(), lists[0].begin(), lists[0].end(),
        [](const Piece& a, const Piece& b) { return a.bytes == b.bytes; });
  });
}

// Enough roots to keep every link busy.
constexpr int kRootsAtOnce = 16;

// A broadcast from each rank. Where they need several rounds, groups of roots
// take turns, so that the messages do not number roots times rounds.
void PlanBroadcasts(absl::Span<const Pieces> pieces, RoundSpan rounds,
                    const Topology& topology, Plan& plan) {
  const bool takes_turns = rounds.count > 1 && topology.size > kRootsAtOnce;
  int first = 0;
  int64_t bytes = 0;
  for (int end = 1; end <= topology.size; ++end) {
    bytes += TotalBytes(pieces[end - 1]);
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
  PlanStream(Kind::kSend, peer, true, pieces, rounds, topology, plan);
}

void PlanRecv(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan) {
  PlanStream(Kind::kRecv, peer, false, pieces, rounds, topology, plan);
}

void PlanBroadcast(absl::Span<const Piece> pieces, int root, RoundSpan rounds,
                   const Topology& topology, Plan& plan) {
  if (topology.size == 1) return;
  PlanStream(Kind::kBroadcast, root, root == topology.rank, pieces, rounds,
             topology, plan);
}

RoundSpan RoundsOfAllGather(absl::Span<const Pieces> pieces,
                            const Topology& topology) {
  int64_t total = 0;
  for (const Pieces& list : pieces) total += TotalBytes(list);
  // An all-gather stages this rank's bytes as source and as destination.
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
  const Chunker chunker(mine, rounds, topology.traits.direct_bytes);
  for (const Chunker::Chunk& chunk : chunker.chunks()) {
    if (!chunk.packed && joined.empty()) {
      for (int root = 0; root < topology.size; ++root) {
        AddMessage(chunker, chunk, Kind::kBroadcast, root,
                   root == topology.rank, pieces[root], plan);
      }
      continue;
    }
    Message message = {Kind::kAllGather, 0, chunk.bytes,
                       chunker.Select(chunk, mine, plan)};
    message.dst.first = plan.pieces.size();
    for (int rank = 0; rank < topology.size; ++rank) {
      if (rank != topology.rank) {
        chunker.Select(chunk, pieces[rank], plan);
      } else if (!joined.empty()) {
        chunker.Select(chunk, joined, plan);
      } else {
        plan.AddOperand({Space::kNowhere, 0, Piece::kWhole, 0, chunk.bytes});
      }
    }
    message.dst.count = plan.pieces.size() - message.dst.first;
    plan.RoundAt(chunk.round).messages.push_back(message);
  }
  return !joined.empty();
}

void RoundBuilder::Add(Kind kind, int peer, bool is_source,
                       absl::Span<const Piece> pieces) {
  if (!packs_) {
    Message message = {kind, peer, TotalBytes(pieces)};
    (is_source ? message.src : message.dst) = plan_.AddPieces(pieces);
    return round().messages.push_back(message);
  }
  const bool broadcast = kind == Kind::kBroadcast;
  std::vector<Pieces>& lists = broadcast ? broadcasts_ : sends_and_recvs_;
  lists.resize(broadcast ? topology_.size : 2 * topology_.size);
  const int index = broadcast ? peer : 2 * peer + (is_source ? 0 : 1);
  if (!broadcast && lists[index].empty()) used_.push_back(index);
  for (const Piece& piece : pieces) lists[index].push_back(piece);
}

void RoundBuilder::Broadcast(int root, absl::Span<const Piece> pieces) {
  if (topology_.size == 1) return;
  Add(Kind::kBroadcast, root, root == topology_.rank, pieces);
  if (packs_ && root == topology_.rank) {
    own_places_.insert(own_places_.end(), pieces.begin(), pieces.end());
  }
}

void RoundBuilder::Replicate(int root, const Piece& src, const Piece& dst,
                             bool may_alias) {
  may_alias_ |= may_alias;
  if (root != topology_.rank) return Broadcast(root, {dst});
  Add(Kind::kBroadcast, root, true, {src});
  own_places_.push_back(dst);
  own_moves_.push_back({src, dst});
}

void RoundBuilder::Sum(std::optional<int> root, DType dtype,
                       absl::Span<const Piece> src,
                       absl::Span<const Piece> dst) {
  const bool receives = root.value_or(topology_.rank) == topology_.rank;
  round().messages.push_back(
      {root ? Kind::kReduce : Kind::kAllReduce, root.value_or(0),
       TotalBytes(src), plan_.AddPieces(src),
       receives ? plan_.AddPieces(dst) : Operand(), dtype});
}

void RoundBuilder::Flush(int64_t next) {
  std::sort(used_.begin(), used_.end());
  for (int index : used_) {
    (index % 2 == 0 ? PlanSend : PlanRecv)(sends_and_recvs_[index], index / 2,
                                           {round_, 1}, topology_, plan_);
    sends_and_recvs_[index].clear();
  }
  // An all-gather would write to the input.
  if (may_alias_) own_places_.clear();
  if (!broadcasts_.empty() &&
      !PlanAllGather(broadcasts_, own_places_, {round_, 1}, topology_, plan_)) {
    plan_.moves.insert(plan_.moves.end(), own_moves_.begin(), own_moves_.end());
  }
  used_.clear();
  broadcasts_.clear();
  own_places_.clear();
  own_moves_.clear();
  may_alias_ = false;
  round_ = next;
}

}  // namespace treecomm::internal
