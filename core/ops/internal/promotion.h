// Gives one type to numbers that ranks have passed to a reduction in several,
// such as the 0 of a rank that had no batch and the 2.5 of another.
//
// Beside a 0-d tensor, a number becomes a tensor of that dtype. Otherwise a
// double prevails over an int, and an int over a bool.

#ifndef TREECOMM_CORE_OPS_INTERNAL_PROMOTION_H_
#define TREECOMM_CORE_OPS_INTERNAL_PROMOTION_H_

#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// A 0-d host tensor with this tag counts as a number.
inline constexpr std::string_view kNumberTag = "numpy scalar";

// `tree` with its numbers promoted, or an invalid tree if one does not fit.
// `schemas` has every kind that ranks passed. Nothing if they have no numbers
// to promote, which all ranks then find.
std::optional<Tree> PromoteNumbers(const Tree& tree,
                                   absl::Span<const Schema> schemas,
                                   Absence absence);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_PROMOTION_H_
