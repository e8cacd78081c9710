#include "treecomm/core/ops/reduce_flat.h"

#include <vector>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/executor.h"

namespace treecomm::internal {
namespace {

// Points `flats` at copies in the block that it returns.
absl::StatusOr<Buffer> UploadAll(Call& call, absl::Span<const std::byte*> flats,
                                 int64_t bytes) {
  const int64_t stride = AlignUp(bytes, kPackAlignment);
  const int64_t total = stride * std::ssize(flats);
  TC_ASSIGN_OR_RETURN(Buffer block, call.Allocate(total));
  CopyBatch copies;
  std::byte* next = block.get();
  for (const std::byte*& flat : flats) {
    copies.Add(flat, next, bytes);
    flat = next;
    next += stride;
  }
  TC_RETURN_IF_ERROR(
      call.Fatal(call.device().Upload(copies, block.get(), total)));
  return block;
}

}  // namespace

absl::Status ReduceFlatBuffers(Call& call, const ReduceLayout& layout,
                               absl::Span<const std::byte*> flats,
                               absl::Span<const double> weights,
                               std::byte* result) {
  if (layout.segments.empty()) return absl::OkStatus();
  Buffer uploaded;
  if (!call.location().is_host()) {
    TC_ASSIGN_OR_RETURN(uploaded, UploadAll(call, flats, layout.flat_bytes));
  }
  std::vector<ReduceSource>& sources = call.context().sources;
  ReduceBatch& batch = call.context().reductions;
  batch.Clear();
  for (const ReduceLayout::Segment& segment : layout.segments) {
    const bool weighted = segment.op == ReduceOp::kMean && !weights.empty();
    sources.clear();
    for (int rank : layout.teams[segment.team]) {
      sources.push_back(
          {flats[rank] + segment.flat_offset, weighted ? weights[rank] : 1});
    }
    const double divisor = weighted ? NormalizeWeights(sources)
                                    : static_cast<double>(sources.size());
    batch.Add(segment.dtype, segment.op, segment.count, sources,
              result + layout.result_offsets[layout.order[segment.first]],
              divisor);
  }
  const Call::Phase phase(call, "reduce");
  return call.Fatal(call.device().Run(batch));
}

}  // namespace treecomm::internal
