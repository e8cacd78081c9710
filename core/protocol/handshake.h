// What a send and its receive exchange in place of an agreement: a slot each
// way, a round for the parts that did not fit, and one to explain an `out` that
// does not match. Both ends draw the same conclusion.

#ifndef TREECOMM_CORE_PROTOCOL_HANDSHAKE_H_
#define TREECOMM_CORE_PROTOCOL_HANDSHAKE_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/protocol/encoded_tree.h"
#include "treecomm/core/protocol/protocol_state.h"
#include "treecomm/core/protocol/slot.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Every slot of a pair has this many bytes. Keep it below kRendezvousBytes of
// the MPI backend, or a receiver would wait for its sender's other peer.
inline constexpr size_t kPairSlotBytes = 2048;

class Handshake {
 public:
  struct Request {
    absl::Status status;  // Of this rank's own input.
    std::optional<int> dst;
    const EncodedTree* input = nullptr;  // Read if there is a `dst`.
    std::optional<int> src;
    const Tree* out = nullptr;
  };

  Handshake(CallContext& call, ProtocolState& state, const Request& request)
      : call_(call), state_(state), request_(request) {}
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;
  ~Handshake();

  // Fails only if the communicator has closed.
  absl::Status Run();

  // Why the send or the receive cannot go ahead, if one cannot.
  const absl::Status& error() const { return error_; }

  // Which of the two go ahead. With one peer for both, one may neither go ahead
  // nor fail, because that peer sends and receives in two calls.
  bool sends() const { return sent_ != nullptr; }
  bool receives() const { return received_ != nullptr; }
  const IncomingSlot& sent() const { return *sent_; }
  const IncomingSlot& received() const { return *received_; }
  // As CallContext::uncut, for the two ends of the send or of the receive.
  bool uncut(bool of_send) const {
    const Peer& peer = of_send ? peers_.front() : peers_.back();
    return peer.mine.header.uncut && peer.theirs.header.uncut;
  }

 private:
  struct Peer {
    int rank;
    OutgoingSlot outgoing;
    IncomingSlot mine;
    IncomingSlot theirs;
  };

  void AddPeer(int rank);
  // Adds the send of a slot, or its receive into the place of `theirs`.
  void PostSlot(size_t index, const OutgoingSlot& outgoing);
  void AwaitSlot(size_t index);
  absl::Status Flush(std::shared_ptr<const void> memory);
  std::byte* SlotAt(size_t index, bool theirs) const {
    return slots_.get() + (2 * index + (theirs ? 1 : 0)) * kPairSlotBytes;
  }

  absl::Status ExchangeSlots();
  absl::Status CheckPeer(const Peer& peer) const;
  absl::Status ExchangeDeferred();
  absl::Status CheckOuts();

  CallContext& call_;
  ProtocolState& state_;
  const Request& request_;
  absl::InlinedVector<Peer, 2> peers_;
  absl::InlinedVector<Transfer, 8> batch_;
  std::shared_ptr<std::byte[]> slots_;
  std::shared_ptr<std::byte[]> deferred_;
  absl::Status error_;
  IncomingSlot* sent_ = nullptr;
  IncomingSlot* received_ = nullptr;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_HANDSHAKE_H_
