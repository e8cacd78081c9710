#include "treecomm/core/layout/sequence_split.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {
namespace {

using Ranges = std::vector<std::vector<Interval>>;

absl::Status CheckSize(int64_t length, int64_t ranks) {
  constexpr int64_t kMaxRanks = 1 << 20;
  if (length >= 0 && length <= kMaxPayloadBytes && ranks >= 1 &&
      ranks <= kMaxRanks) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot split a length of ", length, " over ", ranks, " ranks"));
}

}  // namespace

struct SequenceSplit::Data {
  absl::Status status;
  int dim = 0;
  int64_t length = 0;
  std::vector<int64_t> sizes;
  Ranges ranges;
  std::string text;
};

SequenceSplit::SequenceSplit(absl::Status status, int dim, Ranges ranges,
                             const char* order) {
  auto data = std::make_shared<Data>();
  data->dim = dim;
  bool in_order = true;
  for (std::vector<Interval>& held : ranges) {
    std::erase_if(held, [](Interval range) { return range.size == 0; });
    if (held.size() == 2 && held[0].start + held[0].size == held[1].start) {
      held = {{held[0].start, held[0].size + held[1].size}};
    }
    int64_t& size = data->sizes.emplace_back(0);
    for (const Interval range : held) {
      in_order &= range.start == data->length;
      data->length += range.size;
      size += range.size;
    }
  }
  data->ranges = std::move(ranges);
  data->text = status.ok()
                   ? absl::StrCat(in_order ? "" : order, "sizes ",
                                  ShapeToString(data->sizes), " of dim ", dim)
                   : absl::StrCat("<invalid split: ", status.message(), ">");
  data->status = std::move(status);
  data_ = std::move(data);
}

SequenceSplit SequenceSplit::Balanced(int64_t length, int ranks, int dim) {
  absl::Status status = CheckSize(length, ranks);
  Ranges ranges;
  for (int rank = 0; status.ok() && rank < ranks; ++rank) {
    ranges.push_back({internal::BalancedPart(length, ranks, rank)});
  }
  return {std::move(status), dim, std::move(ranges)};
}

SequenceSplit SequenceSplit::Zigzag(int64_t length, int ranks, int dim) {
  absl::Status status = CheckSize(length, ranks);
  const int64_t chunks = 2 * int64_t{ranks};
  Ranges ranges;
  for (int rank = 0; status.ok() && rank < ranks; ++rank) {
    ranges.push_back(
        {internal::BalancedPart(length, chunks, rank),
         internal::BalancedPart(length, chunks, chunks - 1 - rank)});
  }
  return {std::move(status), dim, std::move(ranges), "zigzag "};
}

SequenceSplit SequenceSplit::Interleaved(int64_t length, int ranks, int dim) {
  if (ranks == 1) return Balanced(length, ranks, dim);
  absl::Status status = CheckSize(length, ranks);
  if (status.ok() && length > kMaxLeaves) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("a length of ", length, " is past the limit of ",
                     kMaxLeaves, " interleaved rows"));
  }
  Ranges ranges(status.ok() ? ranks : 0);
  for (int64_t row = 0; status.ok() && row < length; ++row) {
    ranges[row % ranks].push_back({row, 1});
  }
  return {std::move(status), dim, std::move(ranges), "interleaved "};
}

SequenceSplit SequenceSplit::FromSizes(absl::Span<const int64_t> sizes,
                                       int dim) {
  Ranges ranges;
  int64_t length = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > kMaxPayloadBytes - length) {
      return {absl::InvalidArgumentError(
                  absl::StrCat("a split cannot have the size ", size)),
              dim,
              {}};
    }
    ranges.push_back({{length, size}});
    length += size;
  }
  absl::Status status = CheckSize(length, std::ssize(sizes));
  if (!status.ok()) ranges.clear();
  return {std::move(status), dim, std::move(ranges)};
}

const absl::Status& SequenceSplit::status() const { return data_->status; }

int SequenceSplit::dim() const { return data_->dim; }

int64_t SequenceSplit::length() const { return data_->length; }

absl::Span<const int64_t> SequenceSplit::sizes() const { return data_->sizes; }

absl::Span<const Interval> SequenceSplit::RangesOf(int rank) const {
  if (rank < 0 || rank >= ranks()) return {};
  return data_->ranges[rank];
}

const std::string& SequenceSplit::ToString() const { return data_->text; }

}  // namespace treecomm
