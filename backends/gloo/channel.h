// The p2p::Channel of from_torch(): shared memory towards the ranks of this
// machine, and a Gloo group of its own towards the rest.

#ifndef TREECOMM_BACKENDS_GLOO_CHANNEL_H_
#define TREECOMM_BACKENDS_GLOO_CHANNEL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/gloo/gloo_backend.h"
#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/backends/p2p/channel.h"

namespace treecomm::internal::gloo {

// A rank's first channel, connected to all ranks.
absl::StatusOr<std::shared_ptr<p2p::Channel>> OpenChannel(
    std::shared_ptr<GlooLibrary> library, int rank, int size,
    const GlooOptions& options);

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_CHANNEL_H_
