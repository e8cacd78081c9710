// The command line of //tools:explain.

#ifndef TREECOMM_TOOLS_EXPLAIN_COMMAND_H_
#define TREECOMM_TOOLS_EXPLAIN_COMMAND_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::explain {

// The specs that the command's first arguments stand for.
absl::StatusOr<Tree> ReadTensors(absl::Span<const std::string_view> operands,
                                 const std::string& directory);

// Returns what to print. Relative paths start at `directory`, unless that is
// empty.
absl::StatusOr<std::string> RunCommand(
    absl::Span<const std::string_view> arguments, const std::string& directory);

}  // namespace treecomm::explain

#endif  // TREECOMM_TOOLS_EXPLAIN_COMMAND_H_
