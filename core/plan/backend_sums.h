// Collects the sums that one round of a resharding leaves to the backend. Small
// ones of one dtype share a transfer.

#ifndef TREECOMM_CORE_PLAN_BACKEND_SUMS_H_
#define TREECOMM_CORE_PLAN_BACKEND_SUMS_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {

class BackendSums {
 public:
  // A part of the input, and where its sum goes on the rank that gets it.
  struct Term {
    int rank;
    Piece src;
    Piece dst;
  };

  BackendSums(const Topology& topology, RoundBuilder& round, Plan& plan)
      : topology_(topology), round_(round), plan_(plan) {}

  // The terms of one tensor, the same on all ranks. Without `may_stage` they
  // are large, and are used where they lie.
  void ToEach(DType dtype, absl::Span<const Term> terms, bool may_stage);
  void ToAll(DType dtype, const Piece& src, const Piece& dst);

  // Adds what was collected to the builder's current round.
  void Flush();

 private:
  struct Collected {
    std::vector<Term> to_each;
    Pieces src;  // These two are for all ranks.
    Pieces dst;
  };

  // One reduce-scatter, in which each rank's part is padded to the largest.
  void AddReduceScatter(DType dtype, absl::Span<const Term> terms);

  const Topology& topology_;
  RoundBuilder& round_;
  Plan& plan_;
  std::map<DType, Collected> collected_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_BACKEND_SUMS_H_
