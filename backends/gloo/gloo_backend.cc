#include "treecomm/backends/gloo/gloo_backend.h"

#include <memory>
#include <utility>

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
    const GlooOptions& options) {
  if (options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the timeout must be positive, not ",
                     absl::FormatDuration(options.timeout)));
  }
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " of ", size, " ranks"));
  }
  TC_ASSIGN_OR_RETURN(
      std::shared_ptr<internal::p2p::Channel> channel,
      internal::gloo::OpenChannel(std::move(library), rank, size, options));
  return internal::p2p::CreateTransport("gloo", std::move(channel));
}

void EndGlooWaits() { internal::gloo::ExitGuard::Get().BeginExit(); }

}  // namespace treecomm
