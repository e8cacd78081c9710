// Sets of ranks in error messages.

#ifndef TREECOMM_CORE_BASE_RANK_LIST_H_
#define TREECOMM_CORE_BASE_RANK_LIST_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"

namespace treecomm::internal {

// "rank 3", or "ranks 0-2, 5". `ranks` is sorted. A long list is cut short.
std::string RankList(absl::Span<const int> ranks);

// Groups ranks by what is said of them: "ranks 0-2 have f32[], rank 3 has no
// such key". `facts` has one entry per rank, and empty ones are left out. The
// verb, "has" or "have" here, follows the number of ranks. Many groups are cut
// short, so the text fits a screen at any scale.
std::string GroupByRank(absl::Span<const std::string> facts,
                        std::string_view singular, std::string_view plural);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_RANK_LIST_H_
