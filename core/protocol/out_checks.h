// The checks on an `out` tree.

#ifndef TREECOMM_CORE_PROTOCOL_OUT_CHECKS_H_
#define TREECOMM_CORE_PROTOCOL_OUT_CHECKS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/location.h"
#include "treecomm/core/tree/schema.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm::internal {

// No trees for null.
inline absl::Span<const Tree> OneOrNone(const Tree* tree) {
  return {tree, tree != nullptr ? size_t{1} : size_t{0}};
}

// Two tensors of an `out` that are the same view, as a model's embedding and
// head may be. They are given by their positions in canonical order.
struct Tie {
  uint32_t first;  // The earliest of all that are this view.
  uint32_t repeat;
};

// " is read-only", or the like, for a tensor with elements. Empty if it can be.
std::string WhyNotWritable(const Tensor& tensor, Location device);

// What this rank can check alone: that the tensors can be written, are on the
// device, and overlap nothing. `inputs[i]`, which may be null and must be
// valid, is the tree whose leaves those of `outs[i]` may be exactly. Sets
// `in_place`, if given, when one is. If `ties` is given, there is one `out`,
// which may have Ties, and those are listed in it.
absl::Status CheckOuts(absl::Span<const Tree> outs,
                       absl::Span<const Tree* const> inputs, Location device,
                       bool* in_place = nullptr,
                       std::vector<Tie>* ties = nullptr);

inline absl::Status CheckOut(const Tree* out, const Tree* input,
                             Location device, bool* in_place = nullptr) {
  if (out == nullptr) return absl::OkStatus();
  return CheckOuts({out, 1}, {&input, 1}, device, in_place);
}

// InvalidArgument unless there is a tree for each rank.
absl::Status CheckOnePerRank(std::string_view what, size_t trees, int ranks);

// FailedPrecondition, naming the leaf, unless each `out` can hold its result.
absl::Status MatchOuts(absl::Span<const Schema> results,
                       absl::Span<const Tree> outs);

// The same where the result follows from this rank's own input, so that the
// error is InvalidArgument. `out` may be null.
absl::Status MatchOwnOut(const Schema& result, const Tree* out);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_OUT_CHECKS_H_
