// One rank's posted sends and receives, and the copying that finishes them.
// Nothing here waits. Peers are named by their indices in the region.

#ifndef TREECOMM_BACKENDS_SHM_MAILBOX_H_
#define TREECOMM_BACKENDS_SHM_MAILBOX_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/shm/region.h"
#include "treecomm/backends/shm/ring.h"
#include "treecomm/backends/shm/ring_copier.h"

namespace treecomm::internal::shm {

class Mailbox {
 public:
  // `ranks` gives each index its number in messages. `region` outlives this.
  Mailbox(const Region& region, int self, absl::Span<const int> ranks);

  // As in p2p::Channel. They return the message's index.
  size_t Send(int peer, p2p::Tag tag, p2p::Source src, int bytes);
  size_t Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
                 int* received);
  // Once all are finished: starts the indices over.
  void Clear();

  // Moves up to a chunk to and from each peer, and wakes those that this may
  // help. False if nothing could move.
  bool Progress();
  // Set if a peer has written what no receive can take.
  const absl::Status& error() const { return error_; }

  bool IsFinished(size_t index) const { return messages_[index].finished; }
  bool AllFinished() const { return unfinished_ == 0; }
  bool Awaits(int peer) const { return peers_[peer].unfinished > 0; }
  bool AwaitsRoom() const { return unfinished_sends_ > 0; }

 private:
  static constexpr int kNone = -1;

  struct Message {
    p2p::Source src;
    p2p::Destination dst;
    int* received;
    int bytes;
    p2p::Tag tag;
    int moved = 0;
    int next = kNone;  // In its queue.
    bool finished = false;
  };

  // Unfinished messages, in order.
  struct Queue {
    int first = kNone;
    int last = kNone;
  };

  struct Peer {
    int rank = 0;
    Flags* flags = nullptr;
    RingWriter out;
    RingReader in;
    RingCopier copier;
    Queue sends;
    std::array<Queue, p2p::kNumTags> receives;
    int unfinished = 0;
    bool is_active = false;  // Whether it is in `active_`.
  };

  size_t Post(Peer& peer, Queue& queue, const Message& message);
  void Finish(Peer& peer, Queue& queue);
  bool Push(Peer& peer);
  bool Pull(Peer& peer);

  const int64_t chunk_bytes_;
  std::vector<Peer> peers_;
  std::vector<Peer*> active_;  // Those that have had a message since Clear.
  std::vector<Message> messages_;
  std::vector<std::byte> buffer_;  // For the copiers.
  int64_t expected_bytes_ = 0;     // Of the receives since Clear.
  int unfinished_ = 0;
  int unfinished_sends_ = 0;
  absl::Status error_;
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_MAILBOX_H_
