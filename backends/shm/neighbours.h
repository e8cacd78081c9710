// Finds the ranks of another backend's channel that can share memory. Ranks
// count as neighbours only once they have mapped the same memory, since
// containers share host names and hide memory.

#ifndef TREECOMM_BACKENDS_SHM_NEIGHBOURS_H_
#define TREECOMM_BACKENDS_SHM_NEIGHBOURS_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/shm/endpoint.h"
#include "treecomm/backends/shm/node.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::shm {

struct Neighbours {
  std::vector<int> nodes;  // As in Transport.
  // Null if this rank has no neighbour. The endpoint is for the channel with id
  // 0.
  std::shared_ptr<Node> node;
  std::shared_ptr<Endpoint> endpoint;
  // Why the set-up failed, if it did on this machine. No rank has a node then.
  absl::Status failure;
};

// Every rank of `channel` calls this. Only those with the same `neighbourhood`
// become neighbours, and one without gets none. An error is the channel's.
absl::StatusOr<Neighbours> FindNeighbours(p2p::Channel& channel,
                                          std::optional<int> neighbourhood,
                                          const Deadline& deadline);

// The same among the ranks of `other`, in slots of a capacity of their own.
// Gives a transport if all of them are neighbours, and otherwise null. Sets
// `nodes` either way.
absl::StatusOr<std::unique_ptr<Transport>> JoinIfAllAreNeighbours(
    Transport& other, bool willing, const CallInfo& call,
    std::vector<int>& nodes);

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_NEIGHBOURS_H_
