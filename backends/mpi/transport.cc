#include "treecomm/backends/mpi/transport.h"

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/backends/mpi/group.h"
#include "treecomm/backends/mpi/private_comm.h"
#include "treecomm/backends/mpi/process.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/slot_exchange.h"
#include "treecomm/backends/p2p/transport.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// With a name that differs between machines.
Cores FindCores() {
  char host[MPI_MAX_PROCESSOR_NAME];
  int length = 0;
  MPI_Get_processor_name(host, &length);
  Cores cores = UsableCores();
  cores.name ^= std::hash<std::string>()(std::string(host, length));
  return cores;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    MPI_Comm comm, absl::Duration timeout, const p2p::Tuning& tuning) {
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the timeout must be positive, not ", absl::FormatDuration(timeout)));
  }
  const Deadline deadline = Deadline::After(timeout);
  TC_ASSIGN_OR_RETURN(const std::shared_ptr<PrivateComm> duplicate,
                      OpenPrivateComm(comm, deadline));
  TC_ASSIGN_OR_RETURN(const std::shared_ptr<p2p::Channel> group,
                      Group::Create(duplicate, tuning));
  std::vector<int> members(duplicate->size());
  std::iota(members.begin(), members.end(), 0);
  std::vector<p2p::Address> all(members.size());
  for (const int rank : members) all[rank] = {rank, PrivateComm::kFirstId};
  TC_RETURN_IF_ERROR(group->Connect(all, members, deadline));
  std::unique_ptr<Transport> transport = p2p::CreateTransport("mpi", group);

  const Cores cores = FindCores();
  TC_ASSIGN_OR_RETURN(
      const std::vector<uint64_t> names,
      p2p::SlotExchange(*group).GatherValues(deadline, cores.name));
  duplicate->set_oversubscribed(std::ranges::count(names, cores.name) >
                                cores.count);
  return transport;
}

}  // namespace treecomm::internal::mpi
