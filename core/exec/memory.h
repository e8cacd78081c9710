// Gives tensors memory on the communicator's device. Any error is fatal.

#ifndef TREECOMM_CORE_EXEC_MEMORY_H_
#define TREECOMM_CORE_EXEC_MEMORY_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Gives the specs of `tree` one new block between them. Other tensors stay.
absl::Status AllocateSpecs(CallContext& call, Tree& tree);

// The tree with its host tensors on the device. Others stay as they are.
absl::StatusOr<Tree> Upload(CallContext& call, Tree tree);

// A new block with a copy of some host memory.
absl::StatusOr<Buffer> UploadBytes(CallContext& call, ByteSpan bytes);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_MEMORY_H_
