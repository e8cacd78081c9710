#include "treecomm/backends/shm/shm_backend.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/backends/p2p/closing.h"
#include "treecomm/backends/p2p/transport.h"
#include "treecomm/backends/shm/channel.h"
#include "treecomm/backends/shm/meeting.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace internal::shm {
namespace {

Invitation InvitationTo(std::string_view job) {
  const auto derive = [&](std::string_view purpose) {
    return FingerprintOf(AsBytes(absl::StrCat(purpose, geteuid(), "/", job)));
  };
  return {derive("name"), derive("secret")};
}

absl::StatusOr<std::shared_ptr<Node>> Meet(std::string_view job, int rank,
                                           int size, const Deadline& deadline) {
  if (size == 1) {
    TC_ASSIGN_OR_RETURN(File memory, CreateMemoryFile());
    return Node::Open(std::move(memory), 0, 1);
  }
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto never = [] { return absl::OkStatus(); };
  const Meeting meeting = {InvitationTo(job), ranks, rank, deadline, never};
  const std::string name = meeting.invitation.SocketName();
  if (rank == 0) {
    TC_ASSIGN_OR_RETURN(File listener, Listen(name));
    return Host(std::move(listener), meeting);
  }
  while (true) {
    const absl::StatusOr<File> socket = Connect(name);
    if (socket.ok()) return Visit(*socket, meeting);
    if (!absl::IsNotFound(socket.status())) return socket.status();
    if (deadline.Passed()) return p2p::WaitedTooLong(deadline, {0});
    absl::SleepFor(absl::Milliseconds(2));
  }
}

absl::StatusOr<Communicator> OnHost(
    absl::StatusOr<std::unique_ptr<Transport>> transport,
    const CommunicatorOptions& options) {
  TC_RETURN_IF_ERROR(transport.status());
  return Communicator::Create(*std::move(transport), CreateHostDevice(),
                              options);
}

}  // namespace
}  // namespace internal::shm

absl::StatusOr<std::unique_ptr<Transport>> CreateShmTransport(
    std::string_view job, int rank, int size, absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the timeout must be positive, not ", absl::FormatDuration(timeout)));
  }
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " of ", size, " ranks"));
  }
  if (size > internal::shm::kMaxRanks) {
    return absl::InvalidArgumentError(
        absl::StrCat("shared memory joins at most ", internal::shm::kMaxRanks,
                     " ranks, not ", size));
  }
  TC_ASSIGN_OR_RETURN(auto node, internal::shm::Meet(job, rank, size,
                                                     Deadline::After(timeout)));
  std::vector<internal::shm::Endpoint::Member> members(size);
  for (int peer = 0; peer < size; ++peer) members[peer] = {peer, peer};
  TC_ASSIGN_OR_RETURN(auto endpoint, internal::shm::Endpoint::Open(
                                         node, std::move(members), 0));
  return internal::p2p::CreateTransport(
      "shm",
      internal::shm::CreateChannel(std::move(node), std::move(endpoint)));
}

absl::StatusOr<std::unique_ptr<Transport>> CreateShmTransport(
    absl::Duration timeout) {
  TC_ASSIGN_OR_RETURN(const std::optional<internal::LaunchedProcess> self,
                      internal::ReadLaunchedProcess(
                          [](const char* name) { return std::getenv(name); }));
  if (!self.has_value()) {
    return absl::InvalidArgumentError(
        "no launcher gave this process a rank: run it with --config=shm, or "
        "under torchrun, mpirun or srun");
  }
  if (self->spans_machines) {
    return absl::UnavailableError(
        "the job spans machines, and shared memory joins the processes of one");
  }
  return CreateShmTransport(self->job, self->rank, self->size, timeout);
}

absl::StatusOr<Communicator> CreateShmCommunicator(
    const CommunicatorOptions& options) {
  return internal::shm::OnHost(CreateShmTransport(options.timeout), options);
}

absl::StatusOr<Communicator> CreateShmCommunicator(
    std::string_view job, int rank, int size,
    const CommunicatorOptions& options) {
  return internal::shm::OnHost(
      CreateShmTransport(job, rank, size, options.timeout), options);
}

}  // namespace treecomm
