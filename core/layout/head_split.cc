#include "treecomm/core/layout/head_split.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"

namespace treecomm::internal {

HeadSplit::HeadSplit(absl::Span<const HeadCount> tensors, int ranks,
                     std::optional<int64_t> groups,
                     std::optional<int64_t> query_heads)
    : ranks_(ranks), query_heads_(query_heads) {
  int64_t fewest = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  for (const HeadCount tensor : tensors) {
    fewest = std::min(fewest, tensor.heads);
    most = std::max(most, tensor.heads);
    if (tensor.is_query && !query_heads_) query_heads_ = tensor.heads;
  }
  groups_ = groups.value_or(fewest);
  // Otherwise these may be KV heads, whose queries go in another call.
  if (!query_heads_ && (most > groups_ || !groups)) query_heads_ = most;
}

absl::StatusOr<std::vector<std::vector<Interval>>> HeadSplit::Deal(
    HeadCount tensor) const {
  const int64_t heads = tensor.heads;
  if (groups_ < 1 || heads % groups_ != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        heads, " heads cannot be dealt in ", groups_, " equal groups"));
  }
  const bool follows_queries = groups_ < ranks_ && ranks_ % groups_ != 0;
  if (follows_queries && !query_heads_) {
    return absl::InvalidArgumentError(absl::StrCat(
        groups_, " groups of heads do not divide the ", ranks_,
        " ranks, so KV heads follow their queries; give query_heads, or pass "
        "the queries in the same call"));
  }
  const int64_t queries = query_heads_.value_or(0);
  if (follows_queries && (heads < 1 || queries < 1 || queries > kMaxLeaves ||
                          queries % heads != 0)) {
    return absl::InvalidArgumentError(absl::StrCat(
        heads, " heads cannot be shared evenly by ", queries, " query heads"));
  }
  std::vector<std::vector<Interval>> all(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (follows_queries) {
      all[rank] = BesideQueries(heads, rank);
    } else if (groups_ < ranks_) {
      all[rank] = {WithinRun(tensor, rank)};
    } else {
      const Interval own = BalancedPart(groups_, ranks_, rank);
      all[rank] = {
          {own.start * (heads / groups_), own.size * (heads / groups_)}};
    }
    std::erase_if(all[rank], [](Interval range) { return range.size == 0; });
  }
  return all;
}

Interval HeadSplit::WithinRun(HeadCount tensor, int rank) const {
  const int64_t run = ranks_ / groups_;
  const int64_t in_group = tensor.heads / groups_;
  if (in_group == 1 && !tensor.is_query) return {rank / run, 1};
  const Interval own = BalancedPart(in_group, run, rank % run);
  return {rank / run * in_group + own.start, own.size};
}

std::vector<Interval> HeadSplit::BesideQueries(int64_t heads, int rank) const {
  const int64_t sharing = query_heads_.value_or(heads) / heads;
  const Interval queries = BalancedPart(heads * sharing, ranks_, rank);
  if (sharing == 1 || queries.size == 0) return {queries};
  const int64_t end = queries.start + queries.size;
  const bool straddles = queries.start / sharing != (end - 1) / sharing;
  std::vector<Interval> ranges;
  for (int64_t i = queries.start; i < (straddles ? end : queries.start + 1);
       ++i) {
    ranges.push_back({i / sharing, 1});
  }
  return ranges;
}

}  // namespace treecomm::internal
