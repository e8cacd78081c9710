// The exchange with which every collective starts. It is the same for all of
// them, so ranks in different operations still meet, and every rank draws the
// same conclusion from it.

#ifndef TREECOMM_CORE_RUNTIME_AGREEMENT_H_
#define TREECOMM_CORE_RUNTIME_AGREEMENT_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/runtime/bulletin.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/input.h"
#include "treecomm/core/runtime/terms.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

struct Proposal {
  // Runs `check` unless the verdict is already bad.
  template <typename Check>
  void Require(Check check) {
    if (verdict.ok()) verdict = check();
  }

  // Shows the tree to all ranks, with its payload if there is room.
  void Show(const Call& call, const Input& input);

  // Lets `writer` put a payload in the slot if there is room, and if the call
  // allows it.
  void OfferPayload(const Call& call, const Input& input, PayloadWriter writer);

  // Requires the tree to have the same keys, dtypes and shapes on all ranks.
  void Match(const Input& input);

  // This rank's verdict on its own input. If it is bad, the rest is not read.
  absl::Status verdict;
  Terms terms;

  // What else ranks must have in common. After a mismatch, `evidence` gives a
  // tree with a string for each leaf, and the error shows the first to differ.
  Fingerprint match;
  std::function<Tree()> evidence;

  Statement statement;
  PayloadWriter pack;
};

class Agreement {
 public:
  explicit Agreement(Call& call) : call_(call), bulletin_(call) {}

  // Returns the same on every rank. An unchecked call learns nothing from it.
  absl::Status Reach(Proposal& proposal);

  // What a rank said. Valid until Confirm, or until the agreement is gone.
  const Notice& operator[](int rank) const { return bulletin_.notices()[rank]; }
  absl::StatusOr<Schema> SchemaOf(int rank) const {
    return call_.Fatal((*this)[rank].DecodeSchema());
  }

  // Whether some rank has an `out` that it could not check by itself.
  bool any_out() const { return any_out_; }

  // For results that are the same wherever there is an `out`. Costs a round
  // only if one does not match. `outs` is empty if this rank has none.
  absl::Status CheckOuts(absl::Span<const Schema> results,
                         absl::Span<const Tree> outs);

  // One more round, in which each rank gives a verdict.
  absl::Status Confirm(const absl::Status& verdict);

 private:
  // Posts, and checks the operation and the verdicts.
  absl::Status Meet(Statement& statement, const absl::Status& verdict,
                    const PayloadWriter& pack);
  absl::Status CheckSameCall();
  absl::Status Refusals(const Statement& statement);
  absl::Status ExplainMismatch(const Proposal& proposal);

  Call& call_;
  Bulletin bulletin_;
  bool any_out_ = false;
};

// A tree with `describe(leaf)` in place of each leaf: evidence for a proposal.
Tree DescribeLeaves(const Tree& tree, Describe describe);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_AGREEMENT_H_
