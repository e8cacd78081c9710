// The ranks of a channel, grouped by the memory that they share.

#ifndef TREECOMM_BACKENDS_P2P_NODE_LIST_H_
#define TREECOMM_BACKENDS_P2P_NODE_LIST_H_

#include <vector>

#include "absl/types/span.h"

namespace treecomm::internal::p2p {

class NodeList {
 public:
  // `nodes` is as in Transport. If it is empty, each rank is a node.
  NodeList(int size, absl::Span<const int> nodes);

  // Nodes are numbered in the order of their lowest ranks.
  int count() const { return static_cast<int>(ranks_.size()); }
  int NodeOf(int rank) const { return node_of_[rank]; }
  // In rising order.
  absl::Span<const int> RanksOf(int node) const { return ranks_[node]; }
  // Where a rank is in RanksOf its node.
  int IndexOf(int rank) const { return index_of_[rank]; }

 private:
  std::vector<int> node_of_;
  std::vector<int> index_of_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_NODE_LIST_H_
