#include "treecomm/tests/thread_world.h"

#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

class ThreadWorld final : public World {
 public:
  ThreadWorld(std::string_view backend, std::function<OpenRank()> start_run)
      : backend_(backend), start_run_(std::move(start_run)) {}

  std::string_view backend() const override { return backend_; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return 8; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    const int size = options.ranks == 0 ? default_ranks() : options.ranks;
    const OpenRank open = start_run_();
    const auto run_rank = [&](int rank) -> absl::Status {
      TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                          open(rank, size));
      TC_ASSIGN_OR_RETURN(
          Communicator comm,
          Communicator::Create(std::move(transport), CreateHostDevice(),
                               options.communicator));
      return function(comm);
    };
    std::vector<absl::Status> statuses(size);
    std::vector<std::thread> threads;
    threads.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([&, rank] { statuses[rank] = run_rank(rank); });
    }
    for (std::thread& thread : threads) thread.join();
    for (int rank = 0; rank < size; ++rank) {
      if (statuses[rank].ok()) continue;
      return absl::Status(
          statuses[rank].code(),
          absl::StrCat("rank ", rank, ": ", statuses[rank].message()));
    }
    return absl::OkStatus();
  }

 private:
  const std::string_view backend_;
  const std::function<OpenRank()> start_run_;
};

}  // namespace

std::unique_ptr<World> CreateThreadWorld(std::string_view backend,
                                         std::function<OpenRank()> start_run) {
  return std::make_unique<ThreadWorld>(backend, std::move(start_run));
}

}  // namespace treecomm::internal
