// Which attention heads each rank gets. core/ops/ulysses.h has the rules.

#ifndef TREECOMM_CORE_LAYOUT_HEAD_SPLIT_H_
#define TREECOMM_CORE_LAYOUT_HEAD_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/interval.h"

namespace treecomm::internal {

struct HeadCount {
  int64_t heads;
  bool is_query;  // Whether the caller named it as one.
};

class HeadSplit {
 public:
  // What is not given follows from the tensors of the call.
  HeadSplit(absl::Span<const HeadCount> tensors, int ranks,
            std::optional<int64_t> groups, std::optional<int64_t> query_heads);

  // For each rank, its heads of one tensor. A KV head may be on several ranks,
  // or several times on one. No range is empty.
  absl::StatusOr<std::vector<std::vector<Interval>>> Deal(
      HeadCount tensor) const;

 private:
  // These two are for fewer groups than ranks.
  Interval WithinRun(HeadCount tensor, int rank) const;
  std::vector<Interval> BesideQueries(int64_t heads, int rank) const;

  int ranks_;
  int64_t groups_;
  std::optional<int64_t> query_heads_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_HEAD_SPLIT_H_
