#include "treecomm/backends/p2p/schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace treecomm::internal::p2p {
namespace {

using Kind = Transfer::Kind;

// Calls `function` with the offset and the size of each piece of `bytes`.
template <typename Function>
void ForEachPiece(int64_t bytes, int piece_bytes, Function function) {
  for (int64_t offset = 0; offset < bytes; offset += piece_bytes) {
    function(offset,
             static_cast<int>(std::min<int64_t>(piece_bytes, bytes - offset)));
  }
}

// What this rank sends, or passes on once it has received it.
Source SourceOf(const Transfer& transfer) {
  return {transfer.src != nullptr ? transfer.src : transfer.dst,
          transfer.scattered};
}

Destination DestinationOf(const Transfer& transfer) {
  return {transfer.dst, transfer.scattered};
}

Message SendOf(Source src, int bytes, int peer, Tag tag,
               int after = Message::kNone) {
  return {src, nullptr, bytes, peer, after, tag};
}

Message ReceiveOf(Destination dst, int bytes, int peer, Tag tag) {
  return {nullptr, dst, bytes, peer, Message::kNone, tag};
}

}  // namespace

Schedule::Schedule(int rank, int size, const Tuning& tuning,
                   absl::Span<const int> nodes)
    : rank_(rank),
      size_(size),
      tuning_(tuning),
      nodes_(size, nodes),
      peers_(size),
      waves_(1) {
  children_.reserve(size_t{2} * tuning.branches);
  waves_[0].receives.reserve(size);
  waves_[0].sends.reserve(size);
}

absl::Status Schedule::Build(absl::Span<const Transfer> batch,
                             Tag pairwise_tag) {
  num_waves_ = 0;
  for (const Transfer& transfer : batch) {
    if (transfer.kind > Kind::kBroadcast) {
      return absl::AbortedError(
          "this transport takes only sends, receives and broadcasts");
    }
    if (transfer.peer < 0 || transfer.peer >= size_) {
      return absl::AbortedError(absl::StrCat(
          "a transfer names rank ", transfer.peer, " of ", size_, " ranks"));
    }
    peers_[transfer.peer] = {};
  }
  int64_t broadcast_bytes = 0;
  for (const Transfer& transfer : batch) {
    if (transfer.kind != Kind::kBroadcast) continue;
    peers_[transfer.peer].broadcast_bytes += transfer.bytes;
    broadcast_bytes += transfer.bytes;
  }

  // Otherwise a lone root would send the same bytes to another node twice.
  const bool saves_crossings = nodes_.count() > 1 && nodes_.count() < size_;
  const int64_t most_relayed =
      broadcast_bytes * (saves_crossings ? 1 : tuning_.branches);
  int64_t fanned_out = 0;
  int64_t relayed = 0;
  for (const Transfer& transfer : batch) {
    if (transfer.kind != Kind::kBroadcast) {
      AddPairwise(transfer, pairwise_tag);
    } else if (peers_[transfer.peer].broadcast_bytes * (size_ - 1) <=
               most_relayed) {
      // The root then sends no more than a rank may have to relay.
      AddFanOut(transfer, fanned_out);
    } else {
      AddRelayed(transfer, relayed);
    }
  }
  return absl::OkStatus();
}

Wave& Schedule::NextWave(int64_t& count) {
  const size_t index = count < tuning_.window ? 0 : count / tuning_.window;
  ++count;
  if (index == num_waves_) {
    if (index == waves_.size()) waves_.emplace_back();
    Wave& wave = waves_[num_waves_++];
    wave.receives.clear();
    wave.sends.clear();
    wave.relays.clear();
  }
  return waves_[index];
}

void Schedule::AddPairwise(const Transfer& transfer, Tag tag) {
  const int peer = transfer.peer;
  ForEachPiece(transfer.bytes, tuning_.chunk_bytes, [&](int64_t at, int bytes) {
    if (transfer.kind == Kind::kSend) {
      NextWave(peers_[peer].sends)
          .sends.push_back(SendOf(SourceOf(transfer) + at, bytes, peer, tag));
    } else {
      NextWave(peers_[peer].receives)
          .receives.push_back(
              ReceiveOf(DestinationOf(transfer) + at, bytes, peer, tag));
    }
  });
}

void Schedule::AddFanOut(const Transfer& transfer, int64_t& count) {
  const int root = transfer.peer;
  ForEachPiece(transfer.bytes, tuning_.chunk_bytes, [&](int64_t at, int bytes) {
    Wave& wave = NextWave(count);
    if (root != rank_) {
      wave.receives.push_back(
          ReceiveOf(DestinationOf(transfer) + at, bytes, root, Tag::kFanOut));
      return;
    }
    // Each root starts at its own neighbour, so that no rank is everyone's
    // first.
    for (int peer = root + 1; peer < root + size_; ++peer) {
      wave.sends.push_back(SendOf(SourceOf(transfer) + at, bytes,
                                  peer < size_ ? peer : peer - size_,
                                  Tag::kFanOut));
    }
  });
}

// One tree joins a rank of each node, and another the ranks within a node. Both
// count from the root's place, level by level.
int Schedule::FindRelays(int root) {
  const int root_node = nodes_.NodeOf(root);
  const auto first_index = [&](int node) {
    return node == root_node ? nodes_.IndexOf(root) : 0;
  };
  int parent = -1;
  children_.clear();
  const auto join = [&](int mine, int top, int count, auto rank_at) {
    const int place = (mine - top + count) % count;
    if (place > 0) {
      parent = rank_at((top + (place - 1) / tuning_.branches) % count);
    }
    const int first = place * tuning_.branches + 1;
    for (int i = first; i < std::min(first + tuning_.branches, count); ++i) {
      children_.push_back(rank_at((top + i) % count));
    }
  };
  const int node = nodes_.NodeOf(rank_);
  const absl::Span<const int> ranks = nodes_.RanksOf(node);
  if (nodes_.IndexOf(rank_) == first_index(node)) {
    join(node, root_node, nodes_.count(),
         [&](int other) { return nodes_.RanksOf(other)[first_index(other)]; });
  }
  join(nodes_.IndexOf(rank_), first_index(node), static_cast<int>(ranks.size()),
       [&](int index) { return ranks[index]; });
  return parent;
}

void Schedule::AddRelayed(const Transfer& transfer, int64_t& count) {
  const int parent = FindRelays(transfer.peer);
  ForEachPiece(
      transfer.bytes, tuning_.segment_bytes, [&](int64_t at, int bytes) {
        Wave& wave = NextWave(count);
        int after = Message::kNone;
        if (parent >= 0) {
          after = static_cast<int>(wave.receives.size());
          wave.receives.push_back(ReceiveOf(DestinationOf(transfer) + at, bytes,
                                            parent, Tag::kRelay));
        }
        for (const int child : children_) {
          wave.relays.push_back(SendOf(SourceOf(transfer) + at, bytes, child,
                                       Tag::kRelay, after));
        }
      });
}

}  // namespace treecomm::internal::p2p
