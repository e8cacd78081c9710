// A schema with a place in memory for each tensor. Results of that schema
// are made from it in one pass.

#ifndef TREECOMM_CORE_EXEC_RESULT_LAYOUT_H_
#define TREECOMM_CORE_EXEC_RESULT_LAYOUT_H_

#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

class ResultLayout {
 public:
  ResultLayout() = default;
  // `offsets` has one for each tensor, in canonical order.
  ResultLayout(Schema schema, absl::Span<const int64_t> offsets);

  const Schema& schema() const { return schema_; }

  int64_t Footprint() const {
    return FootprintOf(schema_) +
           std::ssize(offsets_) * int64_t{sizeof(int64_t)};
  }

  // A tree with its tensors in `block`, and with null for each plain value.
  Tree Fill(const Buffer& block, Location location) const;
  // The same where the offsets count through several blocks, which lie end to
  // end. `starts` has the offset of each but the first.
  Tree Fill(absl::Span<const Buffer> blocks, absl::Span<const int64_t> starts,
            Location location) const;

 private:
  Schema schema_;
  std::vector<int64_t> offsets_;  // By leaf.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_RESULT_LAYOUT_H_
