// One rank's end of a channel, towards the ranks of its own machine. It waits
// for messages, and notices when a peer has closed or died. The channel of this
// backend has nothing else, and Gloo's has one beside its connections.
//
// Methods are as in p2p::Channel, and peers are that channel's ranks. One
// thread calls at a time; only Wake, Fail and Leave may come from another.

#ifndef TREECOMM_BACKENDS_SHM_ENDPOINT_H_
#define TREECOMM_BACKENDS_SHM_ENDPOINT_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/closing.h"
#include "treecomm/backends/p2p/tuning.h"
#include "treecomm/backends/shm/mailbox.h"
#include "treecomm/backends/shm/node.h"
#include "treecomm/backends/shm/region.h"
#include "treecomm/core/backend/call_info.h"

namespace treecomm::internal::shm {

// For a channel whose ranks are all on one machine. Pieces are packed straight
// into a ring, so a message of its own would gain a piece nothing but a large
// alignment.
inline constexpr p2p::Tuning kTuning = {.max_direct_ranks = kMaxRanks,
                                        .takes_scattered = true};

class Endpoint {
 public:
  struct Member {
    int rank;        // In the channel.
    int node_index;  // In the Node.
  };

  // Local. `members` are the channel's ranks on this machine, in rising order,
  // this one too. `id` is that in the address of the first.
  static absl::StatusOr<std::shared_ptr<Endpoint>> Open(
      std::shared_ptr<Node> node, std::vector<Member> members, int32_t id);
  // It looks for deaths once in each `check_period`.
  Endpoint(
      std::shared_ptr<Node> node, std::vector<Member> members, Region region,
      Deadline::Clock::duration check_period = std::chrono::milliseconds(20));

  bool Reaches(int peer) const {
    return peer < std::ssize(index_of_) && index_of_[peer] >= 0;
  }

  absl::Status Call(absl::FunctionRef<absl::Status()> body);

  // They return the index for WaitFor.
  size_t Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) {
    return mailbox_.Send(index_of_[peer], tag, src, bytes);
  }
  size_t Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
                 int* received) {
    awaits_slots_ |= tag == p2p::Tag::kSlots;
    return mailbox_.Receive(index_of_[peer], tag, dst, bytes, received);
  }

  absl::Status WaitFor(size_t index, const Deadline& deadline);
  absl::Status WaitForAll(const Deadline& deadline);
  absl::Status CheckPeers();

  // Moves this end's messages until `done`, which it asks after every Wake and
  // once in each period. The deadline counts only while some are unfinished.
  absl::Status WaitUntil(absl::FunctionRef<bool()> done,
                         const Deadline& deadline);
  bool IsFinished(size_t index) const { return mailbox_.IsFinished(index); }
  bool AllFinished() const { return mailbox_.AllFinished(); }
  void Wake() { flags_.Wake(); }

  // Both close it, and tell the peers. The first reason stays.
  void Fail(const absl::Status& error) { Close(Flags::State::kFailed, error); }
  void Leave(const absl::Status& reason) { Close(Flags::State::kLeft, reason); }

 private:
  void Close(Flags::State state, const absl::Status& reason);

  // An error if a peer that has closed, or died, ends this wait. Looking for
  // deaths costs more.
  absl::Status CheckWait(absl::FunctionRef<bool()> done, bool also_deaths);
  // An error if a peer has gone without reading what this rank sent it.
  absl::Status CheckReaders();
  bool HasMissedSlots(int index) const;
  absl::Status ErrorFor(int index, Flags::State state) const;
  std::vector<int> AwaitedRanks() const;

  const std::shared_ptr<Node> node_;
  const std::vector<Member> members_;
  const Region region_;
  const int self_;             // In `members_`.
  std::vector<int> index_of_;  // In `members_`, by rank, or -1.
  Flags& flags_;
  const bool spins_;
  const Deadline::Clock::duration check_period_;
  Deadline::Clock::time_point next_reader_check_;
  Mailbox mailbox_;
  p2p::StopFlag stop_;
  bool awaits_slots_ = false;
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_ENDPOINT_H_
