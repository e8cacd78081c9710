// Cuts the boxes that ranks have and want of one tensor into cells: boxes that
// each of those holds entirely, or not at all.

#ifndef TREECOMM_CORE_PLAN_CELLS_H_
#define TREECOMM_CORE_PLAN_CELLS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/interval.h"
#include "treecomm/core/tensor/dtype.h"

namespace treecomm::internal {

// A box that one rank has or wants.
struct Claim {
  // The numbers are part of the wire format.
  enum class Role : uint8_t {
    kHas,
    kWants,
    // It is wanted, but its memory has the elements or gets them otherwise.
    kServed,
  };

  int rank;
  Role role;
  DType dtype;
  // Among that rank's parts of the tensor: those that it has, or else the rest.
  uint32_t index;
  absl::Span<const Interval> box;
};

struct Cell {
  absl::Span<const Interval> box;
  absl::Span<const Claim* const> claims;  // In the order that they were given.
};

// Visits each cell that has elements and a claim, until `visit` returns false.
// All boxes have one number of dims.
void ForEachCell(absl::Span<const Claim> claims,
                 absl::FunctionRef<bool(const Cell&)> visit);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_CELLS_H_
