// A schema with a place in one block for each tensor. Results of that schema
// are made from it in one pass.

#ifndef TREECOMM_CORE_RUNTIME_STENCIL_H_
#define TREECOMM_CORE_RUNTIME_STENCIL_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

class Stencil {
 public:
  Stencil() = default;
  // `offsets` has one for each tensor, in canonical order.
  Stencil(Schema schema, absl::Span<const int64_t> offsets);

  const Schema& schema() const { return schema_; }

  // With its tensors in `block`, and with null for each plain value.
  Tree Fill(const Buffer& block, Location location) const;

 private:
  Schema schema_;
  std::vector<int64_t> offsets_;  // By leaf.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_STENCIL_H_
