// OpenWorld() on the stand-in, with the simulator's transport as control plane.

#include <memory>
#include <utility>

#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/launch.h"

namespace treecomm {
namespace {

class HostControlWorld final : public World {
 public:
  std::string_view backend() const override { return "nccl"; }
  int default_ranks() const override { return 3; }
  int max_ranks() const override { return 3; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    NcclStandIn stand_in({.gpus = max_ranks(), .seed = ++runs_});
    absl::Status status = internal::Launch(
        options.ranks, [&](internal::BareRank& host) -> absl::Status {
          const int gpu = host.transport->rank();
          TC_ASSIGN_OR_RETURN(
              Communicator comm,
              CreateNcclCommunicator(
                  std::move(host.transport),
                  {.communicator = options.communicator, .gpu = gpu}));
          return function(comm);
        });
    TC_RETURN_IF_ERROR(stand_in.CheckNoLeaks());
    return status;
  }

 private:
  uint64_t runs_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return std::make_unique<HostControlWorld>();
}

}  // namespace treecomm
