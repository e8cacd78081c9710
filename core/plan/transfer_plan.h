// Routes cells from the ranks that have them to those that want them.
//
// A rank takes a cell from itself if it can, else from its node, else from
// outside. Then the ranks of the node that want it each receive a share, and
// pass that on. All that one rank sends to another is one stream, spread evenly
// over the rounds, so every round loads the links alike.
//
// Tensors that are claimed alike are routed together. The work that concerns
// other ranks then follows the kinds of tensors, not their number.

#ifndef TREECOMM_CORE_PLAN_TRANSFER_PLAN_H_
#define TREECOMM_CORE_PLAN_TRANSFER_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/plan/cells.h"
#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

struct TransferPlan {
  int64_t Footprint() const {
    return exchange.Footprint() + repeats.Footprint();
  }

  Plan exchange;
  // Copies what a rank wants in several places from where it arrived.
  Plan repeats;
};

// Where this rank's parts of one tensor start, in its inputs and outputs.
struct FirstParts {
  uint32_t input = 0;
  uint32_t output = 0;
};

class TransferPlanner {
 public:
  explicit TransferPlanner(const Topology& topology);

  // Adds this cell of each of `tensors`. Its claims are in rank order, and if
  // one wants it, another has it. All ranks add the same cells in one order.
  void Add(const Cell& cell, absl::Span<const FirstParts> tensors);

  TransferPlan Finish() &&;

 private:
  using Claims = absl::Span<const Claim* const>;

  // What this rank sends to each other and receives from it, and how many bytes
  // each rank sends and receives in all.
  struct Streams {
    std::vector<Pieces> sends;
    std::vector<Pieces> receives;
    std::vector<int64_t> loads;
  };

  // Some elements of the cell, in some of the tensors.
  struct Share {
    Interval tensors;
    Interval elements;
  };

  int NodeOf(const Claim* claim) const;
  void AddWantsOf(DType dtype);
  void Deal(Claims sources, absl::Span<const Claims> destinations);
  void Send(const Claim& from, const Claim& to, Share share, Streams& streams);
  void Copy(const Claim& from, const Claim& to, Plan& plan) const;
  // For tensor 0 of those that have FirstParts of zero.
  Piece PieceOf(const Claim& claim, Interval elements, DType dtype,
                Plan& plan) const;
  int64_t AddRounds(Streams& streams, int64_t first);

  const Topology& topology_;
  TransferPlan plan_;
  Streams from_sources_;
  Streams passed_on_;
  // These grow with every share, to spread the work over ranks.
  size_t next_source_ = 0;
  size_t next_relay_ = 0;

  // The cell at hand. The vectors are kept for their capacity.
  const Cell* cell_ = nullptr;
  absl::Span<const FirstParts> tensors_;
  int64_t count_ = 0;
  DType wire_ = DType::kU8;
  std::vector<const Claim*> holders_;  // Each rank's widest.
  std::vector<const Claim*> sources_;  // The widest of those, by node.
  std::vector<const Claim*> lacking_;
  std::vector<Claims> near_;
  std::vector<Claims> far_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_TRANSFER_PLAN_H_
