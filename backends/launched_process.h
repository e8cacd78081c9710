// What torchrun, mpirun or srun tells a process about its job.

#ifndef TREECOMM_BACKENDS_LAUNCHED_PROCESS_H_
#define TREECOMM_BACKENDS_LAUNCHED_PROCESS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

struct LaunchedProcess {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank = {};
  // The same on all ranks, and different between jobs. Fit for a file's name.
  std::string job = {};
  bool spans_machines = false;  // As far as the variables show.
};

// Nothing if no launcher's variables are set. `lookup` is as getenv.
absl::StatusOr<std::optional<LaunchedProcess>> ReadLaunchedProcess(
    absl::FunctionRef<const char*(const char*)> lookup);

// A transport between all ranks of the job over MPI, or null if MPI does not
// span that job. Set before main in a program that links
// //backends/mpi:control.
inline absl::StatusOr<std::unique_ptr<Transport>> (*open_mpi_control)(
    int rank, int size, absl::Duration timeout) = nullptr;

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_LAUNCHED_PROCESS_H_
