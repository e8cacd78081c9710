#include "treecomm/backends/gloo/gloo_backend.h"

#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/backends/gloo/channel.h"
#include "treecomm/backends/gloo/exit_guard.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/transport.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<Transport>> CreateGlooTransport(
    std::shared_ptr<GlooLibrary> library, int rank, int size,
    absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the timeout must be positive, not ", absl::FormatDuration(timeout)));
  }
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " of ", size, " ranks"));
  }
  std::shared_ptr<internal::p2p::Channel> channel =
      internal::gloo::CreateChannel(std::move(library), rank);
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  std::vector<internal::p2p::Address> all(size);
  for (const int member : members) {
    all[member] = {member, channel->address().id};
  }
  TC_RETURN_IF_ERROR(channel->Connect(all, members, Deadline::After(timeout)));
  return internal::p2p::CreateTransport("gloo", std::move(channel),
                                        internal::gloo::kTuning);
}

void EndGlooWaits() { internal::gloo::ExitGuard::Get().BeginExit(); }

}  // namespace treecomm
