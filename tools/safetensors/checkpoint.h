// Finds the .safetensors files of a checkpoint.

#ifndef TREECOMM_TOOLS_SAFETENSORS_CHECKPOINT_H_
#define TREECOMM_TOOLS_SAFETENSORS_CHECKPOINT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace treecomm::safetensors {

// For an index, whose name ends in .json, the shards that it lists. For a
// folder, those of its index, or else all that it has. Any other path is
// returned as it is. An error starts with the path.
absl::StatusOr<std::vector<std::string>> FilesOfCheckpoint(
    const std::string& path);

}  // namespace treecomm::safetensors

#endif  // TREECOMM_TOOLS_SAFETENSORS_CHECKPOINT_H_
