// An OpenWorld whose ranks are threads on the Gloo transport, over the
// stand-in.

#include "treecomm/backends/world.h"

#include <memory>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/gloo/gloo_backend.h"
#include "treecomm/backends/gloo/tests/stand_in.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

class StandInWorld final : public World {
 public:
  std::string_view backend() const override { return "gloo"; }
  int default_ranks() const override { return 2; }
  int max_ranks() const override { return 8; }
  bool has_rank_zero() const override { return true; }

  absl::Status Run(RankFunction function, const RunOptions& options) override {
    const int size = options.ranks == 0 ? default_ranks() : options.ranks;
    const std::shared_ptr<GlooLibrary> library =
        internal::gloo::CreateStandIn();
    const auto run_rank = [&](int rank) -> absl::Status {
      TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                          CreateGlooTransport(library, rank, size,
                                              CommunicatorOptions().timeout));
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
};

}  // namespace

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return std::make_unique<StandInWorld>();
}

}  // namespace treecomm
