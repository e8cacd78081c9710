// Sends a tree to each rank, and gets one from each.
//
//   absl::StatusOr<std::vector<Tree>> mine = AllToAll(comm, tokens_by_expert);
//
// Tree j of rank i becomes tree i of rank j. The trees may differ in anything,
// and each is seen by its two ranks alone. treecomm.h describes the options
// that operations share.

#ifndef TREECOMM_CORE_OPS_ALL_TO_ALL_H_
#define TREECOMM_CORE_OPS_ALL_TO_ALL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct AllToAllOptions {
  // A tree for each rank.
  const std::vector<Tree>* out = nullptr;
  bool copy = false;
  Timeout timeout = {};
};

absl::StatusOr<std::vector<Tree>> AllToAll(Communicator& comm,
                                           absl::Span<const Tree> trees,
                                           const AllToAllOptions& options = {},
                                           CallSite site = {});

absl::StatusOr<Prepared> PrepareAllToAll(Communicator& comm,
                                         absl::Span<const Tree> trees,
                                         const AllToAllOptions& options = {},
                                         CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_ALL_TO_ALL_H_
