#include "treecomm/backends/mpi/mpi_world.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/backends/mpi/transport.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// Under a launcher that this MPI does not know, each process is a job of one,
// and every collective would quietly succeed.
absl::Status CheckNotLaunchedAsSeveral() {
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE",
                           "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"}) {
    const char* value = std::getenv(name);
    int count = 0;
    if (value == nullptr || !absl::SimpleAtoi(value, &count)) continue;
    if (count <= 1) break;
    return absl::FailedPreconditionError(absl::StrCat(
        name, " is ", count,
        ", but MPI sees one process: start the program with the mpirun of the "
        "MPI that it was built with, or with srun and a matching --mpi"));
  }
  return absl::OkStatus();
}

// Each run splits its communicator from one that is used for nothing else.
class MpiWorld final : public World {
 public:
  explicit MpiWorld(std::unique_ptr<Transport> all) : all_(std::move(all)) {}

  std::string_view backend() const override { return all_->traits().name; }
  int default_ranks() const override { return all_->size(); }
  int max_ranks() const override { return all_->size(); }
  bool has_rank_zero() const override { return all_->rank() == 0; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    const int ranks = options.ranks == 0 ? default_ranks() : options.ranks;
    if (ranks < 1 || ranks > max_ranks()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot run ", ranks, " ranks: the MPI job has ", max_ranks(),
          max_ranks() == 1 ? " process" : " processes"));
    }
    absl::Status status = RunHere(function, ranks, options.communicator);
    if (status.ok()) return status;
    return absl::Status(status.code(), absl::StrCat("rank ", all_->rank(), ": ",
                                                    status.message()));
  }

 private:
  absl::Status RunHere(RankFunction function, int ranks,
                       const CommunicatorOptions& options) {
    // The others may still be in the last run, so a short timeout is not meant
    // for this wait. A process that sat that run out cannot know its length.
    const absl::Duration timeout =
        sat_out_ ? absl::InfiniteDuration()
                 : std::max(options.timeout, CommunicatorOptions().timeout);
    sat_out_ = all_->rank() >= ranks;
    std::vector<int> members(sat_out_ ? 0 : ranks);
    std::iota(members.begin(), members.end(), 0);
    TC_ASSIGN_OR_RETURN(
        std::unique_ptr<Transport> transport,
        all_->Split({.operation = "Run", .deadline = Deadline::After(timeout)},
                    members));
    if (sat_out_) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(Communicator comm,
                        Communicator::Create(std::move(transport),
                                             CreateHostDevice(), options));
    return function(comm);
  }

  const std::unique_ptr<Transport> all_;
  bool sat_out_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenMpiWorld(const p2p::Tuning& tuning) {
  TC_ASSIGN_OR_RETURN(
      std::unique_ptr<Transport> all,
      CreateTransport(MPI_COMM_WORLD, CommunicatorOptions().timeout, tuning));
  if (all->size() == 1) TC_RETURN_IF_ERROR(CheckNotLaunchedAsSeveral());
  return std::make_unique<MpiWorld>(std::move(all));
}

}  // namespace treecomm::internal::mpi
