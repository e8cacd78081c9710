#include "treecomm/core/plan/stream.h"

#include <algorithm>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

using Kind = Transfer::Kind;

// The bytes of the pieces that may need staging.
int64_t StagedBytes(absl::Span<const Piece> pieces, bool uncut,
                    const Topology& topology) {
  int64_t bytes = 0;
  for (const Piece& piece : pieces) {
    if (!uncut || piece.bytes < topology.traits.direct_bytes)
      bytes += piece.bytes;
  }
  return bytes;
}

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

  // `counted` is how many bytes the number of rounds allows for these pieces.
  Chunker(absl::Span<const Piece> pieces, RoundSpan rounds, int64_t counted,
          const TransportTraits& traits)
      : bytes_per_round_(CeilDiv(counted, rounds.count)), round_(rounds.first) {
    const int64_t direct_bytes = traits.direct_bytes;
    BlockCutter blocks;
    const bool ends_with_blocks =
        rounds.lands_in_blocks || MessagesEndWithBlocks(traits);
    uint32_t classes = 0;
    for (const Piece& piece : pieces) {
      classes |= 1U << PackClass(piece.bytes, direct_bytes);
    }
    slices_.reserve(pieces.size());
    for (int c = 0; c < kNumPackClasses; ++c) {
      if ((classes >> c & 1) == 0) continue;
      for (size_t i = 0; i < pieces.size(); ++i) {
        const int64_t bytes = pieces[i].bytes;
        if (PackClass(bytes, direct_bytes) != c) continue;
        if (c == kLargeClass && rounds.uncut) {
          chunks_.push_back({rounds.first, bytes, false, slices_.size(), 1});
          slices_.push_back({i, 0, bytes});
        } else if (bytes > 0) {
          Add(i, bytes, c != kLargeClass,
              ends_with_blocks && blocks.StartsBlock(bytes));
        }
      }
    }
  }

  absl::Span<const Chunk> chunks() const { return chunks_; }

  // Each adds the parts of `pieces` that a message holds.
  void Append(const Chunk& chunk, absl::Span<const Piece> pieces,
              Pieces& to) const {
    for (size_t i = 0; i < chunk.num_slices; ++i) {
      const Slice& slice = slices_[chunk.first_slice + i];
      to.push_back(pieces[slice.piece].Part(slice.start, slice.bytes));
    }
  }
  Operand Select(const Chunk& chunk, absl::Span<const Piece> pieces,
                 Plan& plan) const {
    const Operand operand = {static_cast<uint32_t>(plan.pieces.size()),
                             static_cast<uint32_t>(chunk.num_slices)};
    Append(chunk, pieces, plan.pieces);
    return operand;
  }

 private:
  struct Slice {
    size_t piece;
    int64_t start;
    int64_t bytes;
  };

  void Add(size_t piece, int64_t bytes, bool packed, bool starts_message) {
    for (int64_t start = 0; start < bytes;) {
      if (used_ >= bytes_per_round_) {
        ++round_;
        used_ = 0;
      }
      // A multiple of the widest element, so that none is split.
      const int64_t size = std::min(
          bytes - start, AlignUp(bytes_per_round_ - used_, kPackAlignment));
      if (!packed || (starts_message && start == 0) || chunks_.empty() ||
          chunks_.back().round != round_) {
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
  const int64_t bytes_per_round_;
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
  const Chunker chunker(pieces, rounds, TotalBytes(pieces), topology.traits);
  for (const Chunker::Chunk& chunk : chunker.chunks()) {
    AddMessage(chunker, chunk, kind, peer, sends, pieces, plan);
  }
}

// For one rank's part of an all-gather, whose rounds count only staged bytes.
Chunker ChunkGathered(absl::Span<const Piece> pieces, RoundSpan rounds,
                      const Topology& topology) {
  return {pieces, rounds, StagedBytes(pieces, rounds.uncut, topology),
          topology.traits};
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
    bytes += StagedBytes(pieces[end - 1], rounds.uncut, topology);
    const bool full = takes_turns && end - first >= kRootsAtOnce &&
                      bytes >= 4 * topology.staging_bytes;
    if (!full && end < topology.size) continue;
    if (takes_turns) rounds.count = RoundsFor(bytes, topology).count;
    for (; first < end; ++first) {
      const Chunker chunker = ChunkGathered(pieces[first], rounds, topology);
      for (const Chunker::Chunk& chunk : chunker.chunks()) {
        AddMessage(chunker, chunk, Kind::kBroadcast, first,
                   first == topology.rank, pieces[first], plan);
      }
    }
    rounds.first += rounds.count;
    bytes = 0;
  }
}

// About what a fast link carries in the time that one more transfer costs.
constexpr int64_t kBytesPerTransfer = int64_t{256} << 10;

// The size to which each rank pads its small pieces, so that one all-gather
// takes the place of a broadcast from each. Zero if that does not pay.
int64_t PaddedBytes(absl::Span<const Pieces> pieces, RoundSpan rounds,
                    const Topology& topology) {
  if (!topology.traits.wants_few_transfers || !topology.traits.has_all_gather ||
      rounds.count > 1) {
    return 0;
  }
  int64_t most = 0;
  int64_t total = 0;
  int64_t senders = 0;
  for (const Pieces& list : pieces) {
    const int64_t bytes = StagedBytes(list, /*uncut=*/true, topology);
    most = std::max(most, AlignUp(bytes, kPackAlignment));
    total += bytes;
    senders += bytes > 0 ? 1 : 0;
  }
  // This rank's part is staged once more, as the source.
  const int64_t padding = most * (topology.size + 1) - total;
  return senders > 2 && padding <= rounds.spare_bytes &&
                 padding <= senders * kBytesPerTransfer + most
             ? most
             : 0;
}

// One all-gather of the small pieces, and a broadcast of each large one.
void PlanPaddedAllGather(absl::Span<const Pieces> pieces, int64_t padded_bytes,
                         RoundSpan rounds, const Topology& topology,
                         Plan& plan) {
  Pieces mine;
  Pieces all;
  for (int root = 0; root < topology.size; ++root) {
    const bool is_mine = root == topology.rank;
    Pieces& part = is_mine ? mine : all;
    int64_t padding = padded_bytes;
    const Chunker chunker = ChunkGathered(pieces[root], rounds, topology);
    for (const Chunker::Chunk& chunk : chunker.chunks()) {
      if (chunk.packed) {
        chunker.Append(chunk, pieces[root], part);
        padding -= chunk.bytes;
      } else {
        AddMessage(chunker, chunk, Kind::kBroadcast, root, is_mine,
                   pieces[root], plan);
      }
    }
    if (padding > 0) part.push_back(Piece::Padding(padding));
    if (is_mine) all.push_back(Piece::Padding(padded_bytes));
    Round& round = plan.RoundAt(rounds.first);
    (is_mine ? round.padding_sent : round.padding_received) += padding;
  }
  plan.RoundAt(rounds.first)
      .messages.push_back({Kind::kAllGather, 0, padded_bytes,
                           plan.AddPieces(mine), plan.AddPieces(all)});
}

}  // namespace

bool HaveEqualSizes(absl::Span<const Pieces> lists) {
  return std::all_of(lists.begin(), lists.end(), [&](const Pieces& list) {
    return std::equal(
        list.begin(), list.end(), lists[0].begin(), lists[0].end(),
        [](const Piece& a, const Piece& b) { return a.bytes == b.bytes; });
  });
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

int64_t BoundWithoutPadding(const Topology& topology) {
  const int64_t bound = topology.staging_bytes;
  return bound - bound / 128 -
         std::min(4 * kPackAlignment * topology.size, bound / 4);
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
                            const Topology& topology, InPlace in_place) {
  const bool uncut = in_place != InPlace::kNothing;
  int64_t total = 0;
  int64_t most = 0;
  for (const Pieces& list : pieces) {
    const int64_t bytes = StagedBytes(list, uncut, topology);
    total += bytes;
    most = std::max(most, bytes);
  }
  // An all-gather stages this rank's bytes as source and as destination.
  if (topology.traits.has_all_gather) total += total / topology.size;
  RoundSpan rounds = RoundsFor(total, topology, uncut);
  // Broadcasts then stage only what their root packs.
  if (in_place == InPlace::kAll && !HaveEqualSizes(pieces)) {
    rounds.lands_in_blocks = rounds.count > 1;
    rounds.count = RoundsFor(most, topology).count;
  }
  return rounds;
}

bool PlanAllGather(absl::Span<const Pieces> pieces,
                   absl::Span<const Piece> joined, RoundSpan rounds,
                   const Topology& topology, Plan& plan) {
  const bool takes_turns = rounds.count > 1 && topology.size > kRootsAtOnce;
  if (topology.size == 1) return false;
  if (!topology.traits.has_all_gather || !HaveEqualSizes(pieces) ||
      (takes_turns && joined.empty())) {
    if (const int64_t padded = PaddedBytes(pieces, rounds, topology)) {
      PlanPaddedAllGather(pieces, padded, rounds, topology, plan);
    } else {
      PlanBroadcasts(pieces, rounds, topology, plan);
    }
    return false;
  }
  const Pieces& mine = pieces[topology.rank];
  const Chunker chunker = ChunkGathered(mine, rounds, topology);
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
        plan.AddOperand(Piece::Padding(chunk.bytes));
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

void RoundBuilder::SendToEach(absl::Span<const int> ranks,
                              absl::Span<const Piece> pieces) {
  const Operand src = plan_.AddPieces(pieces);
  const int64_t bytes = TotalBytes(pieces);
  for (int rank : ranks) {
    if (rank == topology_.rank) continue;
    round().messages.push_back({Kind::kSend, rank, bytes, src});
  }
}

void RoundBuilder::Broadcast(int root, absl::Span<const Piece> pieces) {
  if (topology_.size == 1) return;
  Add(Kind::kBroadcast, root, root == topology_.rank, pieces);
  if (packs_ && root == topology_.rank) {
    own_places_.insert(own_places_.end(), pieces.begin(), pieces.end());
  }
}

void RoundBuilder::Replicate(int root, const Piece& src, const Piece& dst,
                             bool may_join) {
  may_join_ &= may_join;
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

void RoundBuilder::Flush(int64_t next, int64_t spare_bytes) {
  std::sort(used_.begin(), used_.end());
  for (int index : used_) {
    (index % 2 == 0 ? PlanSend : PlanRecv)(sends_and_recvs_[index], index / 2,
                                           {round_, 1}, topology_, plan_);
    sends_and_recvs_[index].clear();
  }
  if (!may_join_) own_places_.clear();
  if (!broadcasts_.empty() &&
      !PlanAllGather(broadcasts_, own_places_,
                     {.first = round_, .spare_bytes = spare_bytes}, topology_,
                     plan_)) {
    plan_.moves.insert(plan_.moves.end(), own_moves_.begin(), own_moves_.end());
  }
  used_.clear();
  broadcasts_.clear();
  own_places_.clear();
  own_moves_.clear();
  may_join_ = true;
  round_ = next;
}

}  // namespace treecomm::internal
