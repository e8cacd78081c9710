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

Message SendOf(const std::byte* src, int bytes, int peer, Tag tag,
               int after = Message::kNone) {
  return {src, nullptr, bytes, peer, after, tag};
}

Message ReceiveOf(std::byte* dst, int bytes, int peer, Tag tag) {
  return {nullptr, dst, bytes, peer, Message::kNone, tag};
}

}  // namespace

Schedule::Schedule(int rank, int size, const Tuning& tuning)
    : rank_(rank), size_(size), tuning_(tuning), peers_(size), waves_(1) {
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

  int64_t fanned_out = 0;
  int64_t relayed = 0;
  for (const Transfer& transfer : batch) {
    if (transfer.kind != Kind::kBroadcast) {
      AddPairwise(transfer, pairwise_tag);
    } else if (peers_[transfer.peer].broadcast_bytes * (size_ - 1) <=
               broadcast_bytes * tuning_.branches) {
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
          .sends.push_back(SendOf(transfer.src + at, bytes, peer, tag));
    } else {
      NextWave(peers_[peer].receives)
          .receives.push_back(ReceiveOf(transfer.dst + at, bytes, peer, tag));
    }
  });
}

void Schedule::AddFanOut(const Transfer& transfer, int64_t& count) {
  const int root = transfer.peer;
  ForEachPiece(transfer.bytes, tuning_.chunk_bytes, [&](int64_t at, int bytes) {
    Wave& wave = NextWave(count);
    if (root != rank_) {
      wave.receives.push_back(
          ReceiveOf(transfer.dst + at, bytes, root, Tag::kFanOut));
      return;
    }
    // Each root starts at its own neighbour, so that no rank is everyone's
    // first.
    for (int peer = root + 1; peer < root + size_; ++peer) {
      wave.sends.push_back(SendOf(transfer.src + at, bytes,
                                  peer < size_ ? peer : peer - size_,
                                  Tag::kFanOut));
    }
  });
}

void Schedule::AddRelayed(const Transfer& transfer, int64_t& count) {
  // Places in the tree count from the root, level by level.
  const int root = transfer.peer;
  const int place = (rank_ - root + size_) % size_;
  const int parent = (root + (place - 1) / tuning_.branches) % size_;
  const int first_child = place * tuning_.branches + 1;
  const int end_child = std::min(first_child + tuning_.branches, size_);
  const std::byte* data = place == 0 ? transfer.src : transfer.dst;
  ForEachPiece(
      transfer.bytes, tuning_.segment_bytes, [&](int64_t at, int bytes) {
        Wave& wave = NextWave(count);
        int after = Message::kNone;
        if (place != 0) {
          after = static_cast<int>(wave.receives.size());
          wave.receives.push_back(
              ReceiveOf(transfer.dst + at, bytes, parent, Tag::kRelay));
        }
        for (int child = first_child; child < end_child; ++child) {
          wave.relays.push_back(SendOf(data + at, bytes, (root + child) % size_,
                                       Tag::kRelay, after));
        }
      });
}

}  // namespace treecomm::internal::p2p
