// The Transport for host memory on any point-to-point Channel. It supplies the
// slot exchange, broadcasts and Split.

#ifndef TREECOMM_BACKENDS_P2P_TRANSPORT_H_
#define TREECOMM_BACKENDS_P2P_TRANSPORT_H_

#include <memory>
#include <string_view>

#include "treecomm/backends/p2p/channel.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::p2p {

// `name` is of static lifetime. `channel` is connected, and the transport
// leaves it when it is destroyed.
std::unique_ptr<Transport> CreateTransport(std::string_view name,
                                           std::shared_ptr<Channel> channel);

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_TRANSPORT_H_
