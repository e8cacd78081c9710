// lost_rank stall|kill|return|exit: a job whose last rank drops out in that
// way.

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/backends/mpi/mpi_backend.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

absl::Status RunRank(Communicator& comm, std::string_view how) {
  TC_RETURN_IF_ERROR(Barrier(comm));
  if (comm.rank() == comm.size() - 1) {
    std::cout << "dropping out" << std::endl;
    if (how == "stall") std::raise(SIGSTOP);
    if (how == "kill") std::raise(SIGKILL);
    if (how == "exit") std::exit(EXIT_SUCCESS);
    return absl::OkStatus();
  }
  // Only a stalled rank takes a deadline to notice.
  if (how == "stall") comm.set_timeout(absl::Seconds(1));
  return AllReduce(comm, Tree(1.0)).status();
}

// Both ways to start have a turn.
absl::Status RunJob(std::string_view how) {
  if (how == "exit") {
    absl::StatusOr<treecomm::Communicator> comm =
        treecomm::CreateMpiCommunicator();
    return comm.ok() ? RunRank(*comm, how) : comm.status();
  }
  TC_ASSIGN_OR_RETURN(const std::unique_ptr<World> world, OpenWorld());
  return world->Run([&](Communicator& comm) { return RunRank(comm, how); });
}

}  // namespace
}  // namespace treecomm

int main(int argc, char** argv) {
  const absl::Status status = treecomm::RunJob(argc > 1 ? argv[1] : "");
  if (!status.ok()) std::cout << status << std::endl;
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
