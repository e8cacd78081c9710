// Sees the ranks as a grid, so that an exchange among all of them can be a few
// exchanges within small groups. A rank has one group at each level: the ranks
// that differ from it only along that dim of the grid. At level 0 that is its
// node. On 128 nodes of 8, the groups have 8, 16 and 8 ranks.

#ifndef TREECOMM_CORE_PLAN_LEVELS_H_
#define TREECOMM_CORE_PLAN_LEVELS_H_

#include <cstdint>
#include <iterator>
#include <vector>

#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

class Levels {
 public:
  // Where nodes are unknown or differ in size, it takes consecutive ranks to be
  // near each other, as launchers place them. Needs two ranks or more.
  explicit Levels(const Topology& topology);

  int count() const { return static_cast<int>(groups_.size()); }
  // This rank's group, which is in rank order if there is only one level.
  const std::vector<int>& group(int level) const { return groups_[level]; }
  int size(int level) const { return static_cast<int>(groups_[level].size()); }
  // This rank's place in its group.
  int index(int level) const { return indices_[level]; }

  // A rank's place in the grid, where level 0 changes fastest.
  int PositionOf(int rank) const { return positions_[rank]; }

  // Each group divides what its members have among them, at multiples of
  // `unit`. Element l is what this rank has before level l, and the last is its
  // share in the end.
  std::vector<Interval> Divide(int64_t length, int64_t unit) const;

 private:
  std::vector<std::vector<int>> groups_;
  std::vector<int> indices_;
  std::vector<int> positions_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_LEVELS_H_
