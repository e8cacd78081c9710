// The p2p::Channel whose ranks are all on one machine.

#ifndef TREECOMM_BACKENDS_SHM_CHANNEL_H_
#define TREECOMM_BACKENDS_SHM_CHANNEL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/shm/node.h"

namespace treecomm::internal::shm {

// A rank's first channel, connected to all ranks of `node`. Local.
absl::StatusOr<std::shared_ptr<p2p::Channel>> OpenChannel(
    std::shared_ptr<Node> node);

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_CHANNEL_H_
