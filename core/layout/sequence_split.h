// Which rows of a sequence each rank has.
//
//   SequenceSplit::Balanced(5, 4).sizes()  // 2,1,1,1
//   SequenceSplit::FromSizes({3, 0, 2}, /*dim=*/1)
//
// An immutable value, cheap to copy. Bad arguments give an invalid one, whose
// status() says why; an operation that meets it fails so on every rank.

#ifndef TREECOMM_CORE_LAYOUT_SEQUENCE_SPLIT_H_
#define TREECOMM_CORE_LAYOUT_SEQUENCE_SPLIT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/interval.h"

namespace treecomm {

enum class SequenceOrder : uint8_t { kBalanced, kZigzag, kInterleaved };

class SequenceSplit {
 public:
  // The first ranks get one row more than the rest.
  static SequenceSplit Balanced(int64_t length, int ranks, int dim = 0);
  // For causal attention: of 2 * ranks balanced chunks, rank r has chunk r and
  // then the r-th from the end.
  static SequenceSplit Zigzag(int64_t length, int ranks, int dim = 0);
  // Row i is on rank i mod `ranks`, as a DistributedSampler deals. For at most
  // kMaxLeaves rows, since each is a range of its own.
  static SequenceSplit Interleaved(int64_t length, int ranks, int dim = 0);
  static SequenceSplit FromSizes(absl::Span<const int64_t> sizes, int dim = 0);

  // The order applies within each packed document. `bounds` rise from 0 to the
  // length, as the `cu_seqlens` of attention kernels do. For at most kMaxLeaves
  // documents times ranks.
  static SequenceSplit OfDocuments(absl::Span<const int64_t> bounds,
                                   SequenceOrder order, int ranks, int dim = 0);

  // The same rows, along another dim.
  SequenceSplit Along(int dim) const;

  // An invalid split has no ranks.
  const absl::Status& status() const;

  // A negative dim counts from each tensor's back.
  int dim() const;
  int64_t length() const;
  int ranks() const { return static_cast<int>(sizes().size()); }
  absl::Span<const int64_t> sizes() const;
  // A rank's rows, in the order in which it holds them. None is empty.
  absl::Span<const Interval> RangesOf(int rank) const;

  // What it was made from. FromSizes gives no order, and only several documents
  // have bounds.
  std::optional<SequenceOrder> order() const;
  absl::Span<const int64_t> documents() const;

  // "sizes [2,1,1,1] of dim 0"
  const std::string& ToString() const;

  friend bool operator==(const SequenceSplit& a, const SequenceSplit& b) {
    return a.ToString() == b.ToString();
  }

 private:
  struct Data;

  explicit SequenceSplit(Data data);

  std::shared_ptr<const Data> data_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_LAYOUT_SEQUENCE_SPLIT_H_
