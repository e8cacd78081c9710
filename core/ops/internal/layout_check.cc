#include "treecomm/core/ops/internal/layout_check.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/layout/layouts_data.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// Of keys, dtypes and numbers of dims, in any order of keys. None if a leaf may
// be a placeholder or stand for a subtree.
std::optional<Fingerprint> FingerprintIfComplete(const Tree& tree) {
  ByteWriter canonical;
  canonical.Fixed(IndexOf(tree).out_fingerprint);
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Tensor& tensor = TensorAt(tree, ref);
    if (tensor.ndim() == 1 && tensor.num_bytes() == 0) return std::nullopt;
    canonical.Varint(tensor.ndim());
  }
  return FingerprintOf(canonical.bytes());
}

}  // namespace

Tree DescribeLayouts(const Tree& whole, const Assignment& assignment,
                     bool with_shapes) {
  return DescribeLeaves(whole, [&](const Leaf& leaf) -> std::string {
    if (leaf.kind() != Leaf::Kind::kTensor) return "no tensor";
    const auto& ends = assignment.leaves[&leaf - whole.leaves().data()];
    return absl::StrCat(
        with_shapes ? absl::StrCat("a global ", leaf.ToString(), " with ") : "",
        ends ? absl::StrCat("the layouts ", CanonicalName(ends->src), " to ",
                            CanonicalName(ends->dst))
             : "no pair of layouts");
  });
}

bool LayoutCheck::HasFunction() const {
  return src_.data().has_function || dst_.data().has_function;
}

absl::StatusOr<const Assignment*> LayoutCheck::Assign(const Tree& whole) {
  const auto assign = [&] {
    return Assignment::Of(whole, src_, dst_, call_.size(), fallback_);
  };
  if (HasFunction()) {
    TC_ASSIGN_OR_RETURN(evaluated_, assign());
    return &*evaluated_;
  }
  TC_RETURN_IF_ERROR(src_.data().status);
  TC_RETURN_IF_ERROR(dst_.data().status);
  Fingerprint key = Combine(AssignmentKey(whole), src_.data().fingerprint,
                            dst_.data().fingerprint);
  key.low ^= fallback_ != nullptr ? 1 : 0;
  return call_.Cached<Assignment>(key, assign);
}

absl::Status LayoutCheck::Propose(const Tree* own, Proposal& proposal) {
  if (!HasFunction()) {
    TC_RETURN_IF_ERROR(src_.data().status);
    TC_RETURN_IF_ERROR(dst_.data().status);
    sent_ = Combine(src_.data().fingerprint, dst_.data().fingerprint);
  } else if (own != nullptr) {
    const std::optional<Fingerprint> tree = FingerprintIfComplete(*own);
    if (tree && Assign(*own).ok())
      sent_ = Combine(*tree, evaluated_->fingerprint);
  }
  if (sent_) proposal.slot.extra = BytesOf(*sent_);
  return absl::OkStatus();
}

absl::StatusOr<const Assignment*> LayoutCheck::AssignAfter(
    const Agreement& agreement, const Tree& whole) {
  all_sent_the_same_ = true;
  for (int rank = 0; rank < call_.size(); ++rank) {
    ByteReader in(agreement[rank].parts[Part::kExtra].bytes());
    all_sent_the_same_ &= in.Fixed<Fingerprint>() == sent_ && in.done();
  }
  return all_sent_the_same_ && evaluated_ ? &*evaluated_ : Assign(whole);
}

absl::Status LayoutCheck::Confirm(
    const Tree& whole, const absl::StatusOr<const Assignment*>& assigned) {
  if (all_sent_the_same_) return assigned.status();
  Proposal proposal;
  proposal.status = assigned.status();
  if (assigned.ok()) proposal.match = (*assigned)->fingerprint;
  proposal.describe = [&] {
    return DescribeLayouts(whole, **assigned, /*with_shapes=*/false);
  };
  return Agreement(call_, call_.state().protocol, proposal).Reach();
}

}  // namespace treecomm::internal
