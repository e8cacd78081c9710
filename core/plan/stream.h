// Turns lists of pieces into messages. Small pieces are packed together, and
// large ones are messages of their own. Both ends list pieces of the same sizes
// in the same order, and so arrive at the same messages.

#ifndef TREECOMM_CORE_PLAN_STREAM_H_
#define TREECOMM_CORE_PLAN_STREAM_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

using Pieces = std::vector<Piece>;

// A stream is spread evenly over `count` rounds, from `first` on.
struct RoundSpan {
  int64_t first = 0;
  int64_t count = 1;
};

// Rounds enough that no rank stages more than the bound, if the busiest rank
// sends and receives `bytes` in all.
RoundSpan RoundsFor(int64_t bytes, const Topology& topology);

// Each tensor of a run of a table, whole.
Pieces WholePieces(Space space, TensorTable table, uint32_t first,
                   uint32_t count);

void PlanSend(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan);
void PlanRecv(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan);

// `pieces` are the source on the root, and the destination elsewhere.
void PlanBroadcast(absl::Span<const Piece> pieces, int root, RoundSpan rounds,
                   const Topology& topology, Plan& plan);

// Rounds enough for PlanAllGather.
RoundSpan RoundsOfAllGather(absl::Span<const Pieces> pieces,
                            const Topology& topology);

// A broadcast from every rank r: of `pieces[r]` if this is r, and otherwise
// into them. Where all ranks have the same sizes and the transport has an
// all-gather, packed pieces use that. So do large ones if `joined` is not
// empty: it gives the place of this rank's own pieces, among those of the
// others. Returns whether the plan then fills that place.
bool PlanAllGather(absl::Span<const Pieces> pieces,
                   absl::Span<const Piece> joined, RoundSpan rounds,
                   const Topology& topology, Plan& plan);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_STREAM_H_
