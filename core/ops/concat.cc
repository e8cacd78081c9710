#include "treecomm/core/ops/concat.h"

#include "treecomm/core/ops/internal/concat_operation.h"
#include "treecomm/core/runtime/driver.h"

namespace treecomm {

using internal::Call;
using internal::Operation;
using internal::RunForResult;

absl::StatusOr<Tree> AllGatherConcat(Communicator& comm, const Tree& tree,
                                     const ConcatOptions& options,
                                     CallSite site) {
  return RunForResult<Tree>(
      comm, SpecOf(Operation::kAllGatherConcat, options, site),
      [&](Call& call) { return DriveConcat(call, tree, options); });
}

absl::StatusOr<Prepared> PrepareAllGatherConcat(Communicator& comm,
                                                const Tree& tree,
                                                const ConcatOptions& options,
                                                CallSite site) {
  return RunForResult<Prepared>(
      comm, SpecOf(Operation::kAllGatherConcat, options, site),
      [&](Call& call) { return DriveConcat(call, tree, options); });
}

}  // namespace treecomm
