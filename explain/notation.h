// A short notation for layouts. docs/explain.md describes it.
//
//   ParseLayout("dp=2,tp=4@8-15:R,S1")
//   ParseLayouts("4:S1 if ndim>=2; 4:R", tree)
//
// An error is InvalidArgument. It names the mistake, and points at it:
//
//   expected a placement, such as R, S0 or P
//     2x4:S0,Shrad(1)
//            ^~~~~
//
// Any input is safe to pass, from any thread.

#ifndef TREECOMM_EXPLAIN_NOTATION_H_
#define TREECOMM_EXPLAIN_NOTATION_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/core/layout/layout.h"
#include "treecomm/core/layout/layouts.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::explain {

// Ranks are numbered below this.
inline constexpr int kMaxRanks = 4096;
inline constexpr int kMaxRules = 64;

absl::StatusOr<Layout> ParseLayout(std::string_view text);

// ParseLayout's inverse, for a valid layout whose mesh's names are identifiers.
std::string FormatLayout(const Layout& layout);

// Layouts with conditions, of which a tensor gets the first that it meets. It
// is an error if a tensor of `tree` gets none, or one that does not suit it, or
// if a name pattern applies to no tensor.
absl::StatusOr<Layouts> ParseLayouts(std::string_view text, const Tree& tree);

// The same for a tree of one rank's parts, whose shapes say little of the
// wholes'. An operation then finds that a layout does not suit its tensor.
absl::StatusOr<Layouts::Function> ParseLayoutsOfParts(std::string_view text,
                                                      const Tree& parts);

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_NOTATION_H_
