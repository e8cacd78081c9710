// The sizes at which the transport changes its method. They are equal on all
// ranks, and the defaults suit MPI. Tests shrink them, so that a few ranks and
// small trees take the paths of a large job.

#ifndef TREECOMM_BACKENDS_P2P_TUNING_H_
#define TREECOMM_BACKENDS_P2P_TUNING_H_

#include <cstdint>

namespace treecomm::internal::p2p {

struct Tuning {
  // The longest message. MPI counts bytes in an int.
  int chunk_bytes = 1 << 30;
  // A broadcast that is relayed moves in pieces of this size, so that a rank
  // passes one on while it receives the next.
  int segment_bytes = 256 << 10;
  // A rank in a relayed broadcast passes it on to this many others.
  int branches = 2;
  // The most messages of one kind that are under way between two ranks. An MPI
  // has only so many requests.
  int window = 1024;
  // Up to this many ranks send their slots straight to each other. More take
  // log2(nodes) steps, between one rank of each node.
  int max_direct_ranks = 8;
  // As in TransportTraits. With `takes_scattered`, `chunk_bytes` and
  // `segment_bytes` are multiples of 16.
  int64_t direct_bytes = 32 << 10;
  bool takes_scattered = false;
};

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_TUNING_H_
