#include "treecomm/core/plan/levels.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

constexpr int kUsualNode = 8;
// A larger group saves a level, and costs a message for each member.
constexpr int kLargestGroup = 16;

// The largest divisor of `count` up to `most`, or else the smallest above.
int GroupSize(int count, int most) {
  int size = std::min(count, most);
  while (count % size != 0) --size;
  if (size > 1) return size;
  for (size = most + 1; count % size != 0;) ++size;
  return size;
}

// The ranks that each node has, or zero if nodes differ or have only one.
int NodeSize(const std::vector<int>& nodes) {
  std::vector<int> sizes(nodes.size());
  for (int node : nodes) ++sizes[node];
  std::erase(sizes, 0);
  const bool alike = !sizes.empty() &&
                     std::ranges::count(sizes, sizes[0]) == std::ssize(sizes);
  return alike && sizes[0] > 1 ? sizes[0] : 0;
}

}  // namespace

Levels::Levels(const Topology& topology) : positions_(topology.size) {
  std::vector<int> ranks(topology.size);  // By position.
  std::iota(ranks.begin(), ranks.end(), 0);
  int size = NodeSize(topology.nodes);
  if (size > 0) {
    std::ranges::sort(ranks, {}, [&](int rank) {
      return std::pair(topology.nodes[rank], rank);
    });
  } else {
    size = GroupSize(topology.size, kUsualNode);
  }
  for (int i = 0; i < topology.size; ++i) positions_[ranks[i]] = i;

  const int position = positions_[topology.rank];
  for (int stride = 1; stride < topology.size; stride *= size) {
    if (stride > 1) size = GroupSize(topology.size / stride, kLargestGroup);
    const int index = indices_.emplace_back(position / stride % size);
    std::vector<int>& group = groups_.emplace_back();
    for (int i = 0; i < size; ++i) {
      group.push_back(ranks[position + (i - index) * stride]);
    }
  }
}

std::vector<Interval> Levels::Divide(int64_t length, int64_t unit) const {
  std::vector<Interval> ranges = {{0, length}};
  for (int level = 0; level < count(); ++level) {
    ranges.push_back(
        AlignedPart(ranges.back(), size(level), index(level), unit));
  }
  return ranges;
}

}  // namespace treecomm::internal
