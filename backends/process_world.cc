#include "treecomm/backends/process_world.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {
namespace {

// Each run splits its communicator from one that is used for nothing else.
class ProcessWorld final : public World {
 public:
  explicit ProcessWorld(std::unique_ptr<Transport> all)
      : all_(std::move(all)) {}

  std::string_view backend() const override { return all_->traits().name; }
  int default_ranks() const override { return all_->size(); }
  int max_ranks() const override { return all_->size(); }
  bool has_rank_zero() const override { return all_->rank() == 0; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    const int ranks = options.ranks == 0 ? default_ranks() : options.ranks;
    if (ranks < 1 || ranks > max_ranks()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot run ", ranks, " ranks: the job has ", max_ranks(),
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

std::unique_ptr<World> CreateProcessWorld(std::unique_ptr<Transport> all) {
  return std::make_unique<ProcessWorld>(std::move(all));
}

}  // namespace treecomm::internal
