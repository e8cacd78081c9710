// Returns once every rank has called it. It does not wait for work on a GPU's
// stream; Communicator::Synchronize does.
//
//   absl::Status status = Barrier(comm);

#ifndef TREECOMM_CORE_OPS_BARRIER_H_
#define TREECOMM_CORE_OPS_BARRIER_H_

#include "absl/status/status.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm {

struct BarrierOptions {
  Timeout timeout = {};
};

absl::Status Barrier(Communicator& comm, const BarrierOptions& options = {},
                     CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_BARRIER_H_
