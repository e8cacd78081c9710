// Reads .safetensors files.
//
//   absl::StatusOr<Tree> weights = safetensors::MapFile("model.safetensors");
//
// An error starts with the path and names the cause. Any thread may call.

#ifndef TREECOMM_TOOLS_SAFETENSORS_FILE_H_
#define TREECOMM_TOOLS_SAFETENSORS_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "treecomm/core/tree/tree.h"
#include "treecomm/tools/safetensors/header.h"

namespace treecomm::safetensors {

// Reads none of the elements.
absl::StatusOr<Header> ReadHeader(const std::string& path);

// A dict of read-only host tensors by name, in the file's order. They view the
// mapped file, which stays mapped, and must stay unchanged, while any is alive.
absl::StatusOr<Tree> MapFile(const std::string& path);

}  // namespace treecomm::safetensors

#endif  // TREECOMM_TOOLS_SAFETENSORS_FILE_H_
