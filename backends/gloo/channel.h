// The p2p::Channel on a Gloo group of its own.

#ifndef TREECOMM_BACKENDS_GLOO_CHANNEL_H_
#define TREECOMM_BACKENDS_GLOO_CHANNEL_H_

#include <memory>

#include "treecomm/backends/gloo/gloo_library.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/tuning.h"

namespace treecomm::internal::gloo {

// A message costs about as much as copying 512 KiB, so they are few and large.
inline constexpr p2p::Tuning kTuning = {
    .segment_bytes = 4 << 20, .max_direct_ranks = 3, .direct_bytes = 512 << 10};

// A rank's first channel, not connected yet. Its id is equal on all ranks.
std::shared_ptr<p2p::Channel> CreateChannel(
    std::shared_ptr<GlooLibrary> library, int rank);

}  // namespace treecomm::internal::gloo

#endif  // TREECOMM_BACKENDS_GLOO_CHANNEL_H_
