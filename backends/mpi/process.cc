#include "treecomm/backends/mpi/process.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/backoff.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// How long a process that is ending waits for a rank that has stopped
// answering.
constexpr absl::Duration kWaitAtExit = absl::Seconds(5);

struct Process {
  absl::Mutex mutex;
  bool started ABSL_GUARDED_BY(mutex) = false;
  pid_t id = getpid();
  std::vector<std::shared_ptr<PrivateComm>> duplicates ABSL_GUARDED_BY(mutex);
};

Process& ThisProcess() {
  static auto* const process = new Process();
  return *process;
}

bool IsFinalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

void DropClosedDuplicates(Process& process)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(process.mutex) {
  std::erase_if(process.duplicates,
                [](const auto& duplicate) { return duplicate->TryToClose(); });
}

// Waits for the other ranks to do the same, as MPI_Finalize would. False if one
// of them seems to be lost.
bool CloseDuplicates() {
  Process& process = ThisProcess();
  const MutexLock lock(process.mutex);
  for (const auto& duplicate : process.duplicates) {
    duplicate->LeaveAll(absl::AbortedError("MPI has been finalized"));
  }
  const Deadline deadline = Deadline::After(kWaitAtExit);
  for (const Backoff backoff(/*oversubscribed=*/true);; backoff.Pause()) {
    DropClosedDuplicates(process);
    if (process.duplicates.empty()) return true;
    if (deadline.Passed() &&
        std::ranges::any_of(process.duplicates,
                            &PrivateComm::HasUnresponsiveRanks)) {
      return false;
    }
  }
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
int OnFinalize(MPI_Comm, int, void*, void*) {
  if (!CloseDuplicates()) {
    std::fputs(
        "treecomm: a rank does not answer, so MPI_Finalize may never return\n",
        stderr);
  }
  return MPI_SUCCESS;
}

void OnExit() {
  // A forked child has no part in the job.
  if (getpid() != ThisProcess().id || IsFinalized()) return;
  if (CloseDuplicates()) {
    MPI_Finalize();
    return;
  }
  // MPI_Finalize would wait for the lost rank for ever.
  std::fputs("treecomm: ending the job, because a rank does not answer\n",
             stderr);
  std::fflush(nullptr);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

}  // namespace

absl::Status Start() {
  if (IsFinalized()) {
    return absl::FailedPreconditionError(
        "MPI has been finalized, and cannot start again");
  }
  Process& process = ThisProcess();
  const MutexLock lock(process.mutex);
  if (process.started) return absl::OkStatus();

  int initialized = 0;
  MPI_Initialized(&initialized);
  if (!initialized) {
    int level = 0;
    TC_RETURN_IF_ERROR(MpiStatus(
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level),
        "MPI_Init_thread"));
    std::atexit(OnExit);
  }
  int key = MPI_KEYVAL_INVALID;
  TC_RETURN_IF_ERROR(MpiStatus(
      MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, OnFinalize, &key, nullptr),
      "MPI_Comm_create_keyval"));
  TC_RETURN_IF_ERROR(MpiStatus(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr),
                               "MPI_Comm_set_attr"));
  MPI_Comm_free_keyval(&key);
  process.started = true;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<PrivateComm>> OpenPrivateComm(
    MPI_Comm comm, const Deadline& deadline) {
  if (comm == MPI_COMM_NULL) {
    return absl::InvalidArgumentError("the MPI communicator is MPI_COMM_NULL");
  }
  TC_RETURN_IF_ERROR(Start());
  int is_inter = 0;
  TC_RETURN_IF_ERROR(
      MpiStatus(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter"));
  if (is_inter) {
    return absl::InvalidArgumentError(
        "the MPI communicator is an intercommunicator; merge it first");
  }

  auto duplicate = std::make_shared<PrivateComm>();
  absl::Status status = duplicate->Duplicate(comm, deadline);
  Process& process = ThisProcess();
  const MutexLock lock(process.mutex);
  DropClosedDuplicates(process);
  process.duplicates.push_back(duplicate);
  if (!status.ok()) return status;
  return duplicate;
}

}  // namespace treecomm::internal::mpi
