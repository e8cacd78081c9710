#include "treecomm/core/base/rank_list.h"

#include <vector>

#include "gtest/gtest.h"

namespace treecomm::internal {
namespace {

TEST(RankList, JoinsRunsAndCutsLongListsShort) {
  EXPECT_EQ(RankList({3}), "rank 3");
  EXPECT_EQ(RankList({0, 1, 2, 5}), "ranks 0-2, 5");
  std::vector<int> even;
  for (int rank = 0; rank < 2000; rank += 2) even.push_back(rank);
  EXPECT_EQ(RankList(even), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 992 more");
}

TEST(GroupByRank, GroupsEqualFactsInRankOrder) {
  EXPECT_EQ(GroupByRank({"f32[]", "", "i8[]", "f32[]"}, "has", "have"),
            "ranks 0, 3 have f32[], rank 2 has i8[]");
  EXPECT_EQ(GroupByRank({"", ""}, "has", "have"), "");
  EXPECT_EQ(GroupByRank({"a", "b", "c", "d", "e", "f", "g", "h"}, "is", "are"),
            "rank 0 is a, rank 1 is b, rank 2 is c, rank 3 is d, rank 4 is e, "
            "rank 5 is f, and 2 more groups of ranks");
}

}  // namespace
}  // namespace treecomm::internal
