// The p2p::Channel whose ranks are all on one machine.

#ifndef TREECOMM_BACKENDS_SHM_CHANNEL_H_
#define TREECOMM_BACKENDS_SHM_CHANNEL_H_

#include <memory>

#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/shm/endpoint.h"
#include "treecomm/backends/shm/node.h"

namespace treecomm::internal::shm {

// A rank's first channel. `endpoint` joins all ranks of `node`, and has the id
// 0.
std::shared_ptr<p2p::Channel> CreateChannel(std::shared_ptr<Node> node,
                                            std::shared_ptr<Endpoint> endpoint);

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_CHANNEL_H_
