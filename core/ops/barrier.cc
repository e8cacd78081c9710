#include "treecomm/core/ops/barrier.h"

#include <vector>

#include "treecomm/core/runtime/driver.h"

namespace treecomm {
namespace internal {
namespace {

// The agreement is all there is to it.
struct BarrierOperation {
  static absl::Status Propose(Proposal&) { return absl::OkStatus(); }
  static absl::Status Bind(const Agreement&, Work&) { return absl::OkStatus(); }

  Call& call;
};

}  // namespace
}  // namespace internal

absl::Status Barrier(Communicator& comm, const BarrierOptions& options,
                     CallSite site) {
  return internal::RunCollective<std::vector<Tree>, internal::BarrierOperation>(
             comm, SpecOf(internal::Operation::kBarrier, options, site))
      .status();
}

}  // namespace treecomm
