// Turns a batch of transfers into one rank's sends and receives.
//
// A broadcast goes straight from its root to every rank if there are few, or if
// many roots share the work, as in a gather. Otherwise it is relayed down a
// tree, in segments. The tree enters each node once.

#ifndef TREECOMM_BACKENDS_P2P_SCHEDULE_H_
#define TREECOMM_BACKENDS_P2P_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/node_list.h"
#include "treecomm/backends/p2p/tuning.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::p2p {

struct Message {
  static constexpr int kNone = -1;

  Source src;       // Of a send.
  Destination dst;  // Of a receive.
  int bytes;
  int peer;
  // The receive of this wave that brings what a send passes on.
  int after;
  Tag tag;
};

// Messages that are under way together. Both ends put a message in the wave of
// the same number. A rank posts the receives, then the sends and then the
// relays, each in order, and finishes a wave before it starts the next.
struct Wave {
  std::vector<Message> receives;
  std::vector<Message> sends;
  std::vector<Message> relays;
};

class Schedule {
 public:
  Schedule(int rank, int size, const Tuning& tuning,
           absl::Span<const int> nodes = {});

  // Replaces `waves`. Allocates only for a batch larger than any before.
  // `pairwise_tag` is for the batch's sends and receives.
  absl::Status Build(absl::Span<const Transfer> batch, Tag pairwise_tag);
  absl::Span<const Wave> waves() const { return {waves_.data(), num_waves_}; }

 private:
  // Of the batch so far.
  struct PeerCounts {
    int64_t sends = 0;
    int64_t receives = 0;
    int64_t broadcast_bytes = 0;
  };

  // Sets `children_`, and returns the parent, or -1 for the root.
  int FindRelays(int root);
  // The wave of the next message in a sequence that has had `count` so far.
  Wave& NextWave(int64_t& count);
  void AddPairwise(const Transfer& transfer, Tag tag);
  void AddFanOut(const Transfer& transfer, int64_t& count);
  void AddRelayed(const Transfer& transfer, int64_t& count);

  const int rank_;
  const int size_;
  const Tuning tuning_;
  const NodeList nodes_;
  std::vector<int> children_;
  std::vector<PeerCounts> peers_;
  std::vector<Wave> waves_;
  size_t num_waves_ = 0;
};

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_SCHEDULE_H_
