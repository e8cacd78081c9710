// Gives tensors memory on the communicator's device. Any error is fatal.

#ifndef TREECOMM_CORE_EXEC_MEMORY_H_
#define TREECOMM_CORE_EXEC_MEMORY_H_

#include <bit>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Bit d is set if the tree has a tensor of the DType of number d.
uint32_t DTypesOf(const Tree& tree);

// Whether the transport's traits keep the tree's tensors from sharing a block.
inline bool NeedsSeveralBlocks(const CallContext& call, const Tree& tree) {
  return call.topology().traits.one_dtype_per_block &&
         std::popcount(DTypesOf(tree)) > 1;
}

// Gives the specs of `tree` new memory, in the blocks of a BlockCutter. Other
// tensors stay.
absl::Status AllocateSpecs(CallContext& call, Tree& tree);

// The tree with its host tensors on the device. Others stay as they are.
absl::StatusOr<Tree> Upload(CallContext& call, Tree tree);

// A new block with a copy of some host memory.
absl::StatusOr<Buffer> UploadBytes(CallContext& call, ByteSpan bytes);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_MEMORY_H_
