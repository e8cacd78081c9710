#include "treecomm/core/plan/reduce_scatter.h"

#include <algorithm>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {

void ReduceScatter::GoToStep(int64_t step, int64_t spare_bytes) {
  if (step == step_) return;
  step_ = step;
  scatter_.Flush(2 * step, spare_bytes);
  gather_.Flush(2 * step + 1, spare_bytes);
  scratch_used_ = 0;
}

Piece ReduceScatter::NewScratch(DType dtype, int64_t count) {
  // Padding would multiply the size of small pieces.
  constexpr int64_t kLeastPadded = 4096;
  const int64_t size = DTypeSize(dtype);
  const int64_t bytes = count * size;
  const int64_t offset =
      AlignUp(scratch_used_, bytes < kLeastPadded ? size : kPackAlignment);
  scratch_used_ = offset + bytes;
  plan_.scratch_bytes = std::max(plan_.scratch_bytes, scratch_used_);
  return Piece::Scratch(offset, bytes);
}

void ReduceScatter::Reduce(const Share& share, absl::Span<const Piece> input,
                           absl::Span<const Piece> output) {
  const auto first_source = static_cast<uint32_t>(plan_.sources.size());
  for (int rank : share.contributors) {
    if (rank == rank_) {
      plan_.sources.push_back({plan_.AddPieces(input), rank});
      continue;
    }
    const Piece part = NewScratch(share.dtype, share.count);
    scatter_.Recv(rank, {part});
    plan_.sources.push_back({plan_.AddOperand(part), rank});
  }
  Piece scratch;
  if (output.empty()) {
    scratch = NewScratch(ReducedDType(share.dtype, share.op), share.count);
    output = {&scratch, 1};
  }
  scatter_.round().folds.push_back(
      {share.dtype, share.op, share.count, first_source,
       static_cast<uint32_t>(share.contributors.size()),
       plan_.AddPieces(output), 1, share.divisor});
  scatter_.round().folds.back().team = share.team;
  if (share.to_all) return gather_.Broadcast(rank_, output);
  for (int rank : share.receivers) {
    if (rank != rank_) gather_.Send(rank, output);
  }
}

}  // namespace treecomm::internal
