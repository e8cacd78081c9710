// The stand-in's NCCL on the GPU: how the groups of a communicator's ranks meet
// and move data. The Machine's mutex guards it.
//
// A rank's groups run in order. A transfer runs only when all its partners are
// in groups that have reached the front of their streams, so nothing is
// buffered.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_CLIQUE_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_CLIQUE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/stand_in/machine.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::gpu {

class Group;

// One rank of a communicator.
struct Seat {
  enum class State : uint8_t { kEmpty, kTaken, kDestroyed, kAborted };

  bool gone() const { return state >= State::kDestroyed; }

  State state = State::kEmpty;
  int gpu = 0;
  absl::Status error;         // Once set, it stays.
  std::deque<Group*> groups;  // Enqueued and unfinished.
  VectorClock clock;          // At the end of its last group.
};

struct Clique {
  explicit Clique(int size) : seats(size) {}

  // For a rank that waits for `peer`, if that will never come and the waiting
  // rank can tell. `what` is the rank's call.
  absl::Status CheckPeer(const Machine& machine, int peer,
                         const std::string& what) const;

  std::vector<Seat> seats;
};

// Checks a group's arguments, as far as NCCL's rules need no other rank.
absl::Status ValidateGroup(Memory& memory, const Clique& clique, int rank,
                           absl::Span<const Transfer> transfers);

// `kernels` orders the groups of all communicators on this rank's GPU.
std::unique_ptr<Work> MakeGroup(Machine& machine,
                                std::shared_ptr<Clique> clique, int rank,
                                std::vector<Transfer> transfers,
                                FakeStream& stream,
                                std::shared_ptr<AccessLog> kernels);

// "ncclSend"
std::string_view CallName(const Transfer& transfer);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_CLIQUE_H_
