#include "treecomm/backends/mpi/mpi_world.h"

#include <mpi.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/mpi/transport.h"
#include "treecomm/backends/process_world.h"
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

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenMpiWorld(const p2p::Tuning& tuning) {
  TC_ASSIGN_OR_RETURN(
      std::unique_ptr<Transport> all,
      CreateTransport(MPI_COMM_WORLD, CommunicatorOptions().timeout, tuning));
  if (all->size() == 1) TC_RETURN_IF_ERROR(CheckNotLaunchedAsSeveral());
  return CreateProcessWorld(std::move(all));
}

}  // namespace treecomm::internal::mpi
