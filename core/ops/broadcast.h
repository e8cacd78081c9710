// Gives every rank the root's tree. The others need to know nothing of it.
//
//   Tree batch = comm.rank() == 0 ? NextBatch() : Tree();
//   absl::StatusOr<Tree> mine = Broadcast(comm, batch);
//
// What other ranks pass is ignored. The root's result shares the memory of its
// contiguous inputs. Several leaves of an `out` may be one tensor, as a model's
// embedding and head may be, if they are one in the root's tree too. treecomm.h
// describes the options that operations share.

#ifndef TREECOMM_CORE_OPS_BROADCAST_H_
#define TREECOMM_CORE_OPS_BROADCAST_H_

#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct BroadcastOptions {
  int root = 0;
  const Tree* out = nullptr;
  bool copy = false;
  // If false, every rank but the root needs an `out`.
  bool check = true;
  Timeout timeout = {};
};

absl::StatusOr<Tree> Broadcast(Communicator& comm, const Tree& tree = {},
                               const BroadcastOptions& options = {},
                               CallSite site = {});

absl::StatusOr<Prepared> PrepareBroadcast(Communicator& comm, const Tree& tree,
                                          const BroadcastOptions& options = {},
                                          CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_BROADCAST_H_
