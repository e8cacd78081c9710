// The exchange with which every collective starts. It is the same for all of
// them, so ranks in different operations still meet, and every rank draws the
// same conclusion from it.

#ifndef TREECOMM_CORE_PROTOCOL_AGREEMENT_H_
#define TREECOMM_CORE_PROTOCOL_AGREEMENT_H_

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/protocol/encoded_tree.h"
#include "treecomm/core/protocol/shared_options.h"
#include "treecomm/core/protocol/slot_exchange.h"
#include "treecomm/core/tree/align.h"

namespace treecomm::internal {

// How ranks learn that each `out` can hold its result.
enum class OutCheck : uint8_t {
  // The rank could tell by itself, before the agreement.
  kDone,
  // All ranks can work out the result, and compare it with the fingerprints of
  // the outs. That costs a round only if one does not match.
  kByFingerprint,
  // Each rank knows only its own result, and reports in one more round.
  kByEachRank,
};

// What one rank brings to the agreement.
struct Proposal {
  // Sends the tree's schema to all ranks, and its elements if there is room.
  void SendTree(const EncodedTree& input);

  // Requires the tree to have the same keys, dtypes and shapes on all ranks.
  void RequireSameSchema(const EncodedTree& input);

  // `trees` is empty if this rank has no `out`.
  void SetOuts(absl::Span<const Tree> trees, OutCheck check);

  // If this is an error, all ranks get it, and the rest is not read.
  absl::Status status;
  SharedOptions options;

  // A fingerprint of what else ranks must have in common. If it differs,
  // `describe` gives a tree with a string for each leaf, and the error shows
  // the first of those that differs.
  Fingerprint match;
  std::function<Tree()> describe;
  // In place of `describe`: the input whose schema `match` stands for.
  const EncodedTree* same_schema = nullptr;
  // If those differ and the options do not, this gets one of each kind.
  std::vector<Schema>* unlike_schemas = nullptr;

  OutgoingSlot slot;
  PayloadWriter pack;
  absl::Span<const Tree> outs;
};

class Agreement {
 public:
  Agreement(CallContext& call, ProtocolState& state, Proposal& proposal)
      : call_(call),
        state_(state),
        proposal_(proposal),
        exchange_(call, state) {}

  // Returns the same on every rank. An unchecked call learns nothing from it.
  absl::Status Reach();

  const SharedOptions& options() const { return proposal_.options; }

  // What a rank sent. Valid until the next exchange of slots.
  const IncomingSlot& operator[](int rank) const {
    return exchange_.slots()[rank];
  }
  absl::StatusOr<Schema> SchemaOf(int rank) const {
    return call_.Fatal((*this)[rank].DecodeSchema());
  }
  // Whether the elements of that rank's tree came in its slot.
  bool HasPayload(int rank) const {
    return !call_.unchecked() && (*this)[rank].header.has(Header::kHasPayload);
  }

  // Whether some rank has an `out` that it could not check by itself.
  bool any_out() const { return out_flags_ != 0; }

  // Whether some rank's slot has the part kExtra.
  bool any_extra() const { return any_extra_; }

  // Makes CheckOuts take a round in which all ranks get this error, if it is
  // one. Every rank calls it, or none.
  void ReportWithOuts(absl::Status status) {
    out_flags_ |= Header::kChecksOwnOut;
    report_ = std::move(status);
  }

  // Fails on every rank if an `out` cannot hold its result.
  absl::Status CheckOuts(absl::Span<const Schema> results) {
    return any_out() ? CompareOuts(results) : absl::OkStatus();
  }

 private:
  absl::Status CompareOuts(absl::Span<const Schema> results);

  // Exchanges slots, and fails unless all ranks are in this call and `status`
  // is OK on each.
  absl::Status ExchangeAndCheck(OutgoingSlot& outgoing,
                                const absl::Status& status,
                                const PayloadWriter& pack = {});
  absl::Status ExplainDifferentCalls();
  absl::Status CollectErrors(const OutgoingSlot& outgoing);
  absl::Status ExplainMismatch();

  CallContext& call_;
  ProtocolState& state_;
  Proposal& proposal_;
  SlotExchange exchange_;
  uint8_t out_flags_ = 0;  // Of all ranks' headers together.
  bool any_extra_ = false;
  absl::Status report_;
};

// A tree with `describe(leaf)` in place of each leaf, for Proposal::describe.
Tree DescribeLeaves(const Tree& tree, Describe describe);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_AGREEMENT_H_
