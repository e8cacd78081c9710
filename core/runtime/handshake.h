// What a send and its receive exchange in place of an agreement: a slot each
// way, a round for the parts that did not fit, and one to explain an `out` that
// does not match. Both ends draw the same conclusion.

#ifndef TREECOMM_CORE_RUNTIME_HANDSHAKE_H_
#define TREECOMM_CORE_RUNTIME_HANDSHAKE_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/input.h"
#include "treecomm/core/runtime/slot.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

// Every slot of a pair has this many bytes.
inline constexpr size_t kPairSlotBytes = 2048;

class Handshake {
 public:
  struct Request {
    absl::Status verdict;  // On this rank's own input.
    std::optional<int> dst;
    const Input* input = nullptr;  // Read if there is a `dst`.
    std::optional<int> src;
    const Tree* out = nullptr;
  };

  Handshake(Call& call, const Request& request)
      : call_(call), request_(request) {}

  // Fails only if the communicator has closed.
  absl::Status Run();

  // Why a half cannot go ahead, if one cannot.
  const absl::Status& refusal() const { return refusal_; }

  // The halves that go ahead. With one peer for both, a half may neither go
  // ahead nor be refused: the peer does them in two calls.
  bool sends() const { return sent_ != nullptr; }
  bool receives() const { return received_ != nullptr; }
  const Notice& sent() const { return *sent_; }
  const Notice& received() const { return *received_; }
  Schema& incoming() { return incoming_; }

 private:
  struct Peer {
    int rank;
    Statement statement;
    Notice mine;
    Notice theirs;
  };

  void AddPeer(int rank);
  // Adds the send of a slot, or its receive into the place of `theirs`.
  void PostSlot(size_t index, const Statement& statement);
  void AwaitSlot(size_t index);
  absl::Status Flush(std::shared_ptr<const void> memory);
  std::byte* SlotAt(size_t index, bool theirs) const {
    return slots_.get() + (2 * index + (theirs ? 1 : 0)) * kPairSlotBytes;
  }

  absl::Status ExchangeSlots();
  absl::Status Judge(const Peer& peer) const;
  absl::Status ExchangeDeferred();
  absl::Status CheckOuts();

  Call& call_;
  const Request& request_;
  absl::InlinedVector<Peer, 2> peers_;
  absl::InlinedVector<Transfer, 8> batch_;
  std::shared_ptr<std::byte[]> slots_;
  std::shared_ptr<std::byte[]> deferred_;
  absl::Status refusal_;
  Notice* sent_ = nullptr;
  Notice* received_ = nullptr;
  Schema incoming_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_HANDSHAKE_H_
