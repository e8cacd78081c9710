// Collects every rank's tree, exactly. Ranks may differ in anything.
//
//   absl::StatusOr<std::vector<Tree>> all = AllGather(comm, detections);
//
// Entry r is the tree of rank r. This rank's own entry shares the memory of its
// contiguous inputs. treecomm.h describes the options that operations share.

#ifndef TREECOMM_CORE_OPS_GATHER_H_
#define TREECOMM_CORE_OPS_GATHER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/prepared.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

struct GatherOptions {
  // For Gather. AllGather refuses any other value.
  int root = 0;
  // A tree for each rank.
  const std::vector<Tree>* out = nullptr;
  bool copy = false;
  // For AllGather. If false, every rank needs an `out`.
  bool check = true;
  Timeout timeout = {};
};

absl::StatusOr<std::vector<Tree>> AllGather(Communicator& comm,
                                            const Tree& tree,
                                            const GatherOptions& options = {},
                                            CallSite site = {});

// The same on the root. Other ranks get no trees, and their `out` is ignored.
absl::StatusOr<std::vector<Tree>> Gather(Communicator& comm, const Tree& tree,
                                         const GatherOptions& options = {},
                                         CallSite site = {});

absl::StatusOr<Prepared> PrepareAllGather(Communicator& comm, const Tree& tree,
                                          const GatherOptions& options = {},
                                          CallSite site = {});

absl::StatusOr<Prepared> PrepareGather(Communicator& comm, const Tree& tree,
                                       const GatherOptions& options = {},
                                       CallSite site = {});

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_GATHER_H_
