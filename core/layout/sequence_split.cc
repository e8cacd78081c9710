#include "treecomm/core/layout/sequence_split.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {
namespace {

using internal::BalancedPart;
using internal::ByteWriter;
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

absl::Status CheckDocuments(absl::Span<const int64_t> bounds,
                            SequenceOrder order, int ranks) {
  if (order > SequenceOrder::kInterleaved) {
    return absl::InvalidArgumentError("order is none of its enum's values");
  }
  const int64_t length = bounds.empty() ? 0 : bounds.back();
  TC_RETURN_IF_ERROR(CheckSize(length, ranks));
  if (bounds.empty() || bounds[0] != 0 || !std::ranges::is_sorted(bounds)) {
    return absl::InvalidArgumentError(
        "documents must be their bounds, which rise from 0 to the length, not "
        "their lengths");
  }
  if (order == SequenceOrder::kInterleaved && ranks > 1 &&
      length > kMaxLeaves) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a length of ", length, " is past the limit of ",
                     kMaxLeaves, " interleaved rows"));
  }
  const int64_t documents = std::ssize(bounds) - 1;
  if (documents <= 1 || documents * ranks <= kMaxLeaves)
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(documents, " documents times ", ranks,
                   " ranks are past the limit of ", kMaxLeaves));
}

void DealDocument(int64_t start, int64_t length, SequenceOrder order,
                  Ranges& ranges) {
  const int64_t ranks = std::ssize(ranges);
  const auto give = [&](int64_t rank, Interval rows) {
    std::vector<Interval>& held = ranges[rank];
    rows.start += start;
    if (!held.empty() && held.back().start + held.back().size == rows.start) {
      held.back().size += rows.size;
    } else if (rows.size > 0) {
      held.push_back(rows);
    }
  };
  if (order == SequenceOrder::kInterleaved && ranks > 1) {
    for (int64_t row = 0; row < length; ++row) give(row % ranks, {row, 1});
    return;
  }
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (order == SequenceOrder::kZigzag) {
      give(rank, BalancedPart(length, 2 * ranks, rank));
      give(rank, BalancedPart(length, 2 * ranks, 2 * ranks - 1 - rank));
    } else {
      give(rank, BalancedPart(length, ranks, rank));
    }
  }
}

}  // namespace

struct SequenceSplit::Data {
  absl::Status status;
  int dim = 0;
  Ranges ranges = {};
  std::optional<SequenceOrder> order = {};
  std::vector<int64_t> documents = {};
  // These follow from the rest.
  int64_t length = 0;
  std::vector<int64_t> sizes = {};
  std::string text = {};
};

SequenceSplit::SequenceSplit(Data data) {
  bool in_order = true;
  ByteWriter all;
  for (const std::vector<Interval>& held : data.ranges) {
    int64_t& size = data.sizes.emplace_back(0);
    for (const Interval range : held) {
      in_order &= range.start == data.length;
      data.length += range.size;
      size += range.size;
      if (!data.documents.empty()) all.Fixed(range);
    }
  }
  if (!in_order && data.order != SequenceOrder::kBalanced) {
    data.text =
        data.order == SequenceOrder::kZigzag ? "zigzag " : "interleaved ";
  }
  if (!in_order && !data.documents.empty()) {
    absl::StrAppend(&data.text, "documents #",
                    absl::Hex(internal::FingerprintOf(all.bytes()).low),
                    " in ");
  }
  absl::StrAppend(&data.text, "sizes ", ShapeToString(data.sizes), " of dim ",
                  data.dim);
  if (!data.status.ok()) {
    data.text = absl::StrCat("<invalid split: ", data.status.message(), ">");
  }
  data_ = std::make_shared<Data>(std::move(data));
}

SequenceSplit SequenceSplit::Balanced(int64_t length, int ranks, int dim) {
  return OfDocuments({0, length}, SequenceOrder::kBalanced, ranks, dim);
}

SequenceSplit SequenceSplit::Zigzag(int64_t length, int ranks, int dim) {
  return OfDocuments({0, length}, SequenceOrder::kZigzag, ranks, dim);
}

SequenceSplit SequenceSplit::Interleaved(int64_t length, int ranks, int dim) {
  return OfDocuments({0, length}, SequenceOrder::kInterleaved, ranks, dim);
}

SequenceSplit SequenceSplit::OfDocuments(absl::Span<const int64_t> bounds,
                                         SequenceOrder order, int ranks,
                                         int dim) {
  Data data = {CheckDocuments(bounds, order, ranks), dim};
  if (!data.status.ok()) return SequenceSplit(std::move(data));
  data.order = order;
  if (bounds.size() > 2) data.documents.assign(bounds.begin(), bounds.end());
  data.ranges.resize(ranks);
  for (size_t i = 1; i < bounds.size(); ++i) {
    DealDocument(bounds[i - 1], bounds[i] - bounds[i - 1], order, data.ranges);
  }
  return SequenceSplit(std::move(data));
}

SequenceSplit SequenceSplit::FromSizes(absl::Span<const int64_t> sizes,
                                       int dim) {
  Ranges ranges;
  int64_t length = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > kMaxPayloadBytes - length) {
      return SequenceSplit({absl::InvalidArgumentError(absl::StrCat(
                                "a split cannot have the size ", size)),
                            dim});
    }
    ranges.emplace_back(size > 0 ? 1 : 0, Interval{length, size});
    length += size;
  }
  absl::Status status = CheckSize(length, std::ssize(sizes));
  if (!status.ok()) ranges.clear();
  return SequenceSplit({std::move(status), dim, std::move(ranges)});
}

SequenceSplit SequenceSplit::Along(int dim) const {
  if (dim == data_->dim) return *this;
  return SequenceSplit(
      {data_->status, dim, data_->ranges, data_->order, data_->documents});
}

std::optional<SequenceOrder> SequenceSplit::order() const {
  return data_->order;
}

absl::Span<const int64_t> SequenceSplit::documents() const {
  return data_->documents;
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
