#include "treecomm/core/plan/reduce_layout.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

int64_t BytesOf(const ReduceTensor& tensor) {
  return tensor.count * DTypeSize(tensor.dtype);
}

// Wider elements first, so that packed inputs are aligned.
auto KindOf(const ReduceTensor& tensor) {
  return std::tuple(-DTypeSize(tensor.dtype), tensor.dtype, tensor.op,
                    tensor.team);
}

}  // namespace

ReduceLayout::ReduceLayout(std::vector<ReduceTensor> tensors_in,
                           std::vector<std::vector<int>> teams_in,
                           const TransportTraits& traits)
    : tensors(std::move(tensors_in)),
      teams(std::move(teams_in)),
      flat_offsets(tensors.size()),
      result_offsets(tensors.size()) {
  int64_t total = 0;
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].count > 0) order.push_back(i);
    total += BytesOf(tensors[i]);
  }
  const bool is_small = total <= kSmallReductionBytes;
  const int64_t direct_bytes = is_small ? kPackEverything : traits.direct_bytes;
  const auto class_of = [&](uint32_t i) {
    return PackClass(BytesOf(tensors[i]), direct_bytes);
  };
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    return std::tuple(KindOf(tensors[a]), class_of(a), a) <
           std::tuple(KindOf(tensors[b]), class_of(b), b);
  });

  BlockCutter blocks;
  for (uint32_t position = 0; position < order.size(); ++position) {
    const uint32_t i = order[position];
    const ReduceTensor& tensor = tensors[i];
    const bool large = class_of(i) == kLargeClass;
    const bool starts_block =
        !is_small &&
        blocks.StartsBlock(tensor.count *
                           DTypeSize(ReducedDType(tensor.dtype, tensor.op)));
    if (starts_block)
      block_starts.push_back(result_bytes =
                                 AlignUp(result_bytes, kLargeAlignment));
    if (large || (starts_block && !traits.wants_few_transfers) ||
        position == 0 ||
        KindOf(tensors[order[position - 1]]) != KindOf(tensor)) {
      segments.push_back(
          {tensor.dtype, tensor.op, tensor.team, 0, flat_bytes, position, 0});
      result_bytes =
          AlignUp(result_bytes, large ? kLargeAlignment : kPackAlignment);
    }
    Segment& segment = segments.back();
    segment.count += tensor.count;
    ++segment.num_tensors;
    flat_offsets[i] = flat_bytes;
    result_offsets[i] = result_bytes;
    flat_bytes += tensor.count * segment.in_size();
    result_bytes += tensor.count * segment.out_size();
  }
}

Pieces ReduceLayout::PiecesOf(const Segment& segment, Interval elements,
                              Space space) const {
  int64_t start = elements.start;
  const auto start_of = [&](uint32_t i) {
    return (flat_offsets[i] - segment.flat_offset) / segment.in_size();
  };
  const auto members =
      absl::MakeConstSpan(order).subspan(segment.first, segment.num_tensors);
  const auto* member = std::partition_point(
      members.begin(), members.end(),
      [&](uint32_t i) { return start_of(i) + tensors[i].count <= start; });
  const int64_t size =
      space == Space::kInput ? segment.in_size() : segment.out_size();
  Pieces pieces;
  for (const int64_t end = start + elements.size; start < end; ++member) {
    const int64_t skipped = start - start_of(*member);
    const int64_t taken =
        std::min(tensors[*member].count - skipped, end - start);
    pieces.push_back(
        {space, *member, Piece::kWhole, skipped * size, taken * size});
    start += taken;
  }
  return pieces;
}

int64_t ReduceLayout::Footprint() const {
  int64_t bytes = HeapBytes(tensors, teams, segments, order, flat_offsets,
                            result_offsets, block_starts);
  for (const std::vector<int>& team : teams) bytes += HeapBytes(team);
  return bytes;
}

}  // namespace treecomm::internal
