#include "treecomm/backends/mpi/process.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/backoff.h"
#include "treecomm/backends/mpi/errors.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// How long a process that is ending waits for a rank that already let it down.
constexpr absl::Duration kPatience = absl::Seconds(5);

struct Process {
  std::mutex mutex;
  bool started = false;
  pid_t id = getpid();
  std::vector<std::shared_ptr<Channel>> channels;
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

void DropClosedChannels(Process& process) {
  std::erase_if(process.channels,
                [](const auto& channel) { return channel->TryToClose(); });
}

// Waits for the other ranks to do the same, as MPI_Finalize would. False if one
// of them seems to be lost.
bool CloseChannels() {
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  for (const auto& channel : process.channels) {
    channel->LeaveAll(absl::AbortedError("MPI has been finalized"));
  }
  const Deadline deadline = Deadline::After(kPatience);
  for (const Backoff backoff(/*crowded=*/true);; backoff.Pause()) {
    DropClosedChannels(process);
    if (process.channels.empty()) return true;
    if (deadline.Passed() &&
        std::ranges::any_of(process.channels, &Channel::HasSilentRanks)) {
      return false;
    }
  }
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
int OnFinalize(MPI_Comm, int, void*, void*) {
  if (!CloseChannels()) {
    std::fputs(
        "treecomm: a rank does not answer, so MPI_Finalize may never return\n",
        stderr);
  }
  return MPI_SUCCESS;
}

void OnExit() {
  // A forked child has no part in the job.
  if (getpid() != ThisProcess().id || IsFinalized()) return;
  if (CloseChannels()) {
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
  const std::lock_guard lock(process.mutex);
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

absl::StatusOr<std::shared_ptr<Channel>> OpenChannel(MPI_Comm comm,
                                                     const Deadline& deadline) {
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

  auto channel = std::make_shared<Channel>();
  absl::Status status = channel->Duplicate(comm, deadline);
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  DropClosedChannels(process);
  process.channels.push_back(channel);
  if (!status.ok()) return status;
  return channel;
}

}  // namespace treecomm::internal::mpi
