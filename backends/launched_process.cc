#include "treecomm/backends/launched_process.h"

#include <unistd.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

using Lookup = absl::FunctionRef<const char*(const char*)>;

struct Variables {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;  // Empty if there is none.
};

// A launcher that can run inside another comes first.
constexpr Variables kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    // Not SLURM_NTASKS, which a batch script has too.
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
};

absl::StatusOr<int> ReadNumber(Lookup lookup, const char* name, int least) {
  int value = 0;
  if (absl::SimpleAtoi(lookup(name), &value) && value >= least) return value;
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is \"", lookup(name),
                   "\", but must be a whole number of at least ", least));
}

// srun sets PMI_RANK too, when it is told to serve MPI.
bool IsSrun(Lookup lookup, const Variables& launcher) {
  const std::string_view rank = launcher.rank;
  return rank == "SLURM_PROCID" ||
         (rank == "PMI_RANK" && !lookup(launcher.local_rank));
}

std::string NameOfJob(Lookup lookup, const Variables& launcher) {
  std::string job;
  for (const char* name : {"TREECOMM_JOB", "MASTER_ADDR", "MASTER_PORT",
                           "PMIX_NAMESPACE", "SLURM_JOB_ID"}) {
    if (const char* value = lookup(name)) absl::StrAppend(&job, "-", value);
  }
  // Under another launcher, a step may cover only some of the ranks.
  const char* step = lookup("SLURM_STEP_ID");
  if (step != nullptr && IsSrun(lookup, launcher)) {
    absl::StrAppend(&job, "-", step);
  }
  if (job.empty()) job = absl::StrCat("-", getppid());
  for (char& c : job) c = absl::ascii_isalnum(c) ? c : '-';
  return job;
}

}  // namespace

absl::StatusOr<std::optional<LaunchedProcess>> ReadLaunchedProcess(
    Lookup lookup) {
  for (const Variables& launcher : kLaunchers) {
    if (!lookup(launcher.rank) || !lookup(launcher.size)) continue;
    LaunchedProcess self = {.job = NameOfJob(lookup, launcher)};
    TC_ASSIGN_OR_RETURN(self.rank, ReadNumber(lookup, launcher.rank, 0));
    TC_ASSIGN_OR_RETURN(self.size, ReadNumber(lookup, launcher.size, 1));
    if (self.rank >= self.size) {
      return absl::InvalidArgumentError(
          absl::StrCat(launcher.rank, " is ", self.rank, ", but ",
                       launcher.size, " is only ", self.size));
    }
    const char* local =
        IsSrun(lookup, launcher) ? "SLURM_LOCALID" : launcher.local_rank;
    if (lookup(local)) {
      TC_ASSIGN_OR_RETURN(self.local_rank, ReadNumber(lookup, local, 0));
    }
    int local_size = 0;
    const char* const text = lookup(launcher.local_size);
    self.spans_machines =
        self.local_rank.value_or(self.rank) != self.rank ||
        (text != nullptr && absl::SimpleAtoi(text, &local_size) &&
         local_size < self.size);
    return self;
  }
  return std::nullopt;
}

}  // namespace treecomm::internal
