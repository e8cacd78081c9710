// Presents an Explanation. Both forms stay small at any number of ranks, by
// showing runs of ranks together.

#ifndef TREECOMM_EXPLAIN_REPORT_H_
#define TREECOMM_EXPLAIN_REPORT_H_

#include <string>

#include "treecomm/explain/explain.h"

namespace treecomm::explain {

// Totals, a table of the ranks, and the traffic matrix, as lines of text.
std::string Report(const Explanation& plan);

// The traffic matrix as an SVG document.
std::string HeatMap(const Explanation& plan);

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_REPORT_H_
