#include "treecomm/backends/shm/mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/kernels.h"

namespace treecomm::internal::shm {
namespace {

// A batch of this size would not stay in a core's caches.
constexpr int64_t kUncachedBytes = 4 << 20;

// While the receiver copies one chunk out, the sender copies the next in.
int64_t ChunkBytes(int ranks) {
  const int64_t ring = Region::RingBytes(ranks);
  return std::clamp<int64_t>(ring / 4, 1 << 10, 128 << 10) - kRecordAlignment;
}

}  // namespace

Mailbox::Mailbox(const Region& region, int self, absl::Span<const int> ranks)
    : chunk_bytes_(ChunkBytes(static_cast<int>(ranks.size()))),
      peers_(ranks.size()) {
  for (int index = 0; index < std::ssize(ranks); ++index) {
    if (index == self) continue;
    peers_[index] = {.rank = ranks[index],
                     .flags = &region.flags(index),
                     .out = RingWriter(region.ring(self, index)),
                     .in = RingReader(region.ring(index, self))};
  }
  active_.reserve(ranks.size());
  messages_.reserve(2 * ranks.size());
}

size_t Mailbox::Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) {
  ++unfinished_sends_;
  return Post(peers_[peer], peers_[peer].sends, {src, {}, nullptr, bytes, tag});
}

size_t Mailbox::Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
                        int* received) {
  if (received == nullptr) expected_bytes_ += bytes;
  return Post(peers_[peer], peers_[peer].receives[static_cast<int>(tag)],
              {{}, dst, received, bytes, tag});
}

size_t Mailbox::Post(Peer& peer, Queue& queue, const Message& message) {
  const int index = static_cast<int>(messages_.size());
  messages_.push_back(message);
  (queue.first == kNone ? queue.first : messages_[queue.last].next) = index;
  queue.last = index;
  ++unfinished_;
  ++peer.unfinished;
  if (!std::exchange(peer.is_active, true)) active_.push_back(&peer);
  return index;
}

void Mailbox::Finish(Peer& peer, Queue& queue) {
  Message& message = messages_[queue.first];
  message.finished = true;
  queue.first = message.next;
  --unfinished_;
  --peer.unfinished;
}

void Mailbox::Clear() {
  messages_.clear();
  expected_bytes_ = 0;
  for (Peer* peer : active_) peer->is_active = false;
  active_.clear();
}

bool Mailbox::Progress() {
  bool moved = false;
  for (size_t i = 0; i < active_.size() && AwaitsRoom(); ++i) {
    if (!Push(*active_[i])) continue;
    active_[i]->flags->Wake();
    moved = true;
  }
  for (Peer* peer : active_) {
    if (!Pull(*peer)) continue;
    peer->flags->Wake(Flags::kAlsoAwaitsRoom);
    moved = true;
  }
  return moved;
}

bool Mailbox::Push(Peer& peer) {
  int64_t total = 0;
  while (peer.sends.first != kNone && total < chunk_bytes_) {
    Message& message = messages_[peer.sends.first];
    const auto fill = [&](std::byte* to, int64_t bytes) {
      const p2p::Source from = message.src + message.moved;
      message.moved += static_cast<int>(bytes);
      total += kRecordAlignment + bytes;
      return peer.copier.Copy(from, bytes, to, buffer_);
    };
    if (!peer.out.Write(static_cast<uint8_t>(message.tag),
                        message.bytes - message.moved, chunk_bytes_, fill)) {
      break;
    }
    if (message.moved < message.bytes) continue;
    Finish(peer, peer.sends);
    --unfinished_sends_;
  }
  return total > 0;
}

// A record with no receive belongs to a later batch, and so do all behind it.
bool Mailbox::Pull(Peer& peer) {
  int64_t total = 0;
  RecordHeader header = {};
  while (peer.unfinished > 0 && total < chunk_bytes_ && peer.in.Peek(header)) {
    if (header.tag >= p2p::kNumTags || !peer.in.IsValid(header)) [[unlikely]] {
      error_.Update(absl::AbortedError(
          absl::StrCat("rank ", peer.rank, " wrote a malformed record")));
      break;
    }
    Queue& queue = peer.receives[header.tag];
    if (queue.first == kNone) break;
    Message& message = messages_[queue.first];
    const int64_t end = int64_t{message.moved} + header.bytes;
    const bool must_be_whole =
        header.is_last != 0 && message.received == nullptr;
    if (end > message.bytes || (must_be_whole && end < message.bytes))
        [[unlikely]] {
      error_.Update(absl::AbortedError(absl::StrCat(
          "rank ", peer.rank, " sent ", end > message.bytes ? "more" : "less",
          " than the ", message.bytes, " bytes expected")));
      break;
    }
    const p2p::Destination to = message.dst + message.moved;
    if (to.scattered != nullptr) {
      to.scattered->Write(to.offset, header.bytes, peer.in.bytes());
    } else if (header.was_streamed != 0 &&
               header.bytes >= kLeastStreamedBytes &&
               expected_bytes_ >= kUncachedBytes) {
      // Ordinary stores would have to fetch each line, on top of the ring's.
      StreamOnHost(peer.in.bytes(), to.data, header.bytes);
    } else if (header.bytes > 0) {
      std::memcpy(to.data, peer.in.bytes(), header.bytes);
    }
    peer.in.Pop(header);
    total += header.record_bytes();
    message.moved = static_cast<int>(end);
    if (header.is_last == 0) continue;
    if (message.received != nullptr) *message.received = message.moved;
    Finish(peer, queue);
  }
  return total > 0;
}

}  // namespace treecomm::internal::shm
