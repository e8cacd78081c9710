// Gives every rank each rank's slot: one round, and one more if some part did
// not fit.

#ifndef TREECOMM_CORE_PROTOCOL_SLOT_EXCHANGE_H_
#define TREECOMM_CORE_PROTOCOL_SLOT_EXCHANGE_H_

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/protocol/protocol_state.h"

namespace treecomm::internal {

// Writes a tree's elements into the slot, if there was room for them.
using PayloadWriter = std::function<void(std::byte*)>;

class SlotExchange {
 public:
  SlotExchange(CallContext& call, ProtocolState& state)
      : call_(call), state_(state) {}

  // The first round. The slots of the previous exchange are gone.
  absl::Status Run(const OutgoingSlot& outgoing, const PayloadWriter& pack);

  // Fetches the parts that did not fit, and looks up the cached ones. With
  // `errors_only`, fetches just the messages of the ranks that sent an error.
  absl::Status Complete(const OutgoingSlot& outgoing, bool errors_only = false);

  absl::Span<const IncomingSlot> slots() const { return state_.slots; }

 private:
  absl::Status FetchDeferred(const OutgoingSlot& outgoing, bool errors_only);

  CallContext& call_;
  ProtocolState& state_;
  bool has_deferred_ = false;
  std::shared_ptr<std::byte[]> deferred_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_SLOT_EXCHANGE_H_
