// Plans treecomm's own reduce-scatter, and the gather that follows it, for
// reductions and for resharding alike.
//
// The caller divides the data into steps of two rounds, and a step into shares,
// each with one reducer. In the first round the contributors send a share to
// its reducer, which folds it. In the second, the reducer sends the result on.

#ifndef TREECOMM_CORE_PLAN_REDUCE_SCATTER_H_
#define TREECOMM_CORE_PLAN_REDUCE_SCATTER_H_

#include <cstdint>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/stream.h"

namespace treecomm::internal {

class ReduceScatter {
 public:
  struct Share {
    DType dtype;
    ReduceOp op;
    int64_t count;
    double divisor;                      // As in a Fold.
    absl::Span<const int> contributors;  // In the order of the fold.
    bool to_all;                         // Whether the result is broadcast,
    absl::Span<const int> receivers;     // or else sent to these.
    uint32_t team = 0;                   // As in a Fold.
  };

  ReduceScatter(const Topology& topology, bool packs, Plan& plan)
      : rank_(topology.rank),
        plan_(plan),
        scatter_(topology, packs, 0, plan),
        gather_(topology, packs, 1, plan) {}

  // The rounds of the current step, which may carry other transfers too.
  RoundBuilder& scatter() { return scatter_; }
  RoundBuilder& gather() { return gather_; }

  // Finishes the current step, unless that is `step`. Its rounds each leave
  // `spare_bytes` of staging free.
  void GoToStep(int64_t step, int64_t spare_bytes = 0);

  // For a share that this rank reduces. `input` is read if it contributes.
  // `output` is empty if it does not keep the result.
  void Reduce(const Share& share, absl::Span<const Piece> input,
              absl::Span<const Piece> output);

  // For a share that another rank reduces.
  void Contribute(int reducer, absl::Span<const Piece> input) {
    scatter_.Send(reducer, input);
  }
  void Receive(int reducer, bool to_all, absl::Span<const Piece> output) {
    to_all ? gather_.Broadcast(reducer, output) : gather_.Recv(reducer, output);
  }

 private:
  Piece NewScratch(DType dtype, int64_t count);

  const int rank_;
  Plan& plan_;
  RoundBuilder scatter_;
  RoundBuilder gather_;
  int64_t step_ = 0;
  int64_t scratch_used_ = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_REDUCE_SCATTER_H_
