#include "treecomm/backends/p2p/node_list.h"

namespace treecomm::internal::p2p {

NodeList::NodeList(int size, absl::Span<const int> nodes)
    : node_of_(size), index_of_(size) {
  for (int rank = 0; rank < size; ++rank) {
    const bool is_lowest = nodes.empty() || nodes[rank] == rank;
    node_of_[rank] = is_lowest ? count() : node_of_[nodes[rank]];
    if (is_lowest) ranks_.emplace_back();
    std::vector<int>& ranks = ranks_[node_of_[rank]];
    index_of_[rank] = static_cast<int>(ranks.size());
    ranks.push_back(rank);
  }
}

}  // namespace treecomm::internal::p2p
