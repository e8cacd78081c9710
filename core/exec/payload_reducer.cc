#include "treecomm/core/exec/payload_reducer.h"

#include <cstdint>
#include <iterator>

#include "absl/status/statusor.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/executor.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

// Points `payloads` at copies in the block that it returns.
absl::StatusOr<Buffer> UploadAll(CallContext& call,
                                 absl::Span<const std::byte*> payloads,
                                 int64_t bytes) {
  const int64_t stride = AlignUp(bytes, kPackAlignment);
  const int64_t total = stride * std::ssize(payloads);
  TC_ASSIGN_OR_RETURN(Buffer block, call.Allocate(total));
  CopyBatch copies;
  std::byte* next = block.get();
  for (const std::byte*& payload : payloads) {
    copies.Add(payload, next, bytes);
    payload = next;
    next += stride;
  }
  TC_RETURN_IF_ERROR(
      call.Fatal(call.device().Upload(copies, block.get(), total)));
  return block;
}

}  // namespace

absl::Status PayloadReducer::Run(CallContext& call, const ReduceLayout& layout,
                                 absl::Span<const std::byte*> payloads,
                                 absl::Span<const double> weights,
                                 std::byte* result) {
  if (layout.segments.empty()) return absl::OkStatus();
  Buffer uploaded;
  if (!call.location().is_host()) {
    TC_ASSIGN_OR_RETURN(uploaded, UploadAll(call, payloads, layout.flat_bytes));
  }
  batch_.Clear();
  for (const ReduceLayout::Segment& segment : layout.segments) {
    const bool weighted = segment.op == ReduceOp::kMean && !weights.empty();
    sources_.clear();
    for (int rank : layout.teams[segment.team]) {
      sources_.push_back(
          {payloads[rank] + segment.flat_offset,
           weighted ? weights[segment.team * payloads.size() + rank] : 1});
    }
    const double divisor = weighted ? NormalizeWeights(sources_)
                                    : static_cast<double>(sources_.size());
    batch_.Add(segment.dtype, segment.op, segment.count, sources_,
               result + layout.result_offsets[layout.order[segment.first]],
               divisor);
  }
  const CallContext::Phase phase(call, "reduce");
  return call.Fatal(call.device().Run(batch_));
}

}  // namespace treecomm::internal
