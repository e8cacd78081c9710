// Moves a tree between the host and the communicator's device. No other rank
// takes part.
//
//   absl::StatusOr<Tree> readable = ToHost(comm, metrics);
//
// Tensors that are already there are returned as they are. The others become
// contiguous.

#ifndef TREECOMM_CORE_OPS_RELOCATE_H_
#define TREECOMM_CORE_OPS_RELOCATE_H_

#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct ToHostOptions {
  Timeout timeout = {};
};

// Waits for the work that fills the tensors.
absl::StatusOr<Tree> ToHost(Communicator& comm, const Tree& tree,
                            const ToHostOptions& options = {},
                            CallSite site = {});

absl::StatusOr<Tree> ToDevice(Communicator& comm, const Tree& tree,
                              CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_RELOCATE_H_
