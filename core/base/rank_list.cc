#include "treecomm/core/base/rank_list.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"

namespace treecomm::internal {
namespace {

constexpr size_t kMaxRuns = 8;
constexpr size_t kMaxGroups = 6;

}  // namespace

std::string RankList(absl::Span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  size_t first = 0;
  for (size_t runs = 0; first < ranks.size() && runs < kMaxRuns; ++runs) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) {
      ++last;
    }
    absl::StrAppend(&text, first == 0 ? "" : ", ", ranks[first]);
    if (last > first) absl::StrAppend(&text, "-", ranks[last]);
    first = last + 1;
  }
  if (first < ranks.size()) {
    absl::StrAppend(&text, " and ", ranks.size() - first, " more");
  }
  return text;
}

std::string GroupByRank(absl::Span<const std::string> facts,
                        std::string_view singular, std::string_view plural) {
  std::map<std::string_view, size_t> group_of;
  std::vector<std::vector<int>> groups;
  for (size_t rank = 0; rank < facts.size(); ++rank) {
    if (facts[rank].empty()) continue;
    auto [it, added] = group_of.try_emplace(facts[rank], groups.size());
    if (added) groups.emplace_back();
    groups[it->second].push_back(static_cast<int>(rank));
  }
  std::string text;
  for (size_t i = 0; i < std::min(groups.size(), kMaxGroups); ++i) {
    const std::vector<int>& ranks = groups[i];
    absl::StrAppend(&text, i == 0 ? "" : ", ", RankList(ranks), " ",
                    ranks.size() == 1 ? singular : plural, " ",
                    facts[ranks[0]]);
  }
  if (groups.size() > kMaxGroups) {
    absl::StrAppend(&text, ", and ", groups.size() - kMaxGroups,
                    " more groups of ranks");
  }
  return text;
}

}  // namespace treecomm::internal
