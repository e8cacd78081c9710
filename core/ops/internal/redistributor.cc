#include "treecomm/core/ops/internal/redistributor.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

bool IsFree(const Tensor& tensor, int dim, std::optional<int> free_dim) {
  return free_dim == dim || free_dim == dim - tensor.ndim();
}

// "f32[*,128]"
std::string DescribeExcept(const Leaf& leaf, std::optional<int> free_dim) {
  const auto* tensor = leaf.get_if<Tensor>();
  if (tensor == nullptr) return "no tensor";
  std::string text = absl::StrCat(DTypeName(tensor->dtype()), "[");
  for (int d = 0; d < tensor->ndim(); ++d) {
    absl::StrAppend(
        &text, d > 0 ? "," : "",
        IsFree(*tensor, d, free_dim) ? "*" : absl::StrCat(tensor->shape()[d]));
  }
  return text + "]";
}

}  // namespace

absl::Status Redistributor::ReadOwnTree() {
  TC_RETURN_IF_ERROR(call_.ReadInput(tree_, /*tensors_only=*/true));
  return CheckOut(result_.out, &tree_, call_.location(), &result_.in_place);
}

absl::Status Redistributor::SendSchemaFromRoot(int root, Proposal& proposal) {
  TC_RETURN_IF_ERROR(call_.CheckRank("root", root));
  const bool is_root = call_.rank() == root;
  if (is_root) {
    TC_RETURN_IF_ERROR(call_.ReadInput(tree_));
    call_.input().AddSchemaTo(proposal.slot);
  }
  DeferOutCheck(proposal);
  return CheckOut(result_.out, is_root ? &tree_ : nullptr, call_.location(),
                  &result_.in_place);
}

void Redistributor::RequireSameTensors(Proposal& proposal,
                                       std::optional<int> free_dim,
                                       const SequenceDims* free_dims) {
  const auto free_in = [=, this](uint32_t leaf) {
    if (free_dims == nullptr) return free_dim;
    const auto* tensor = tree_.leaves()[leaf].get_if<Tensor>();
    return tensor != nullptr
               ? free_dims->At(leaf, *tensor).value_or(std::nullopt)
               : std::nullopt;
  };
  ByteWriter& shapes = call_.state().key;
  shapes.Clear();
  shapes.Fixed(IndexOf(tree_).out_fingerprint);
  for (LeafRef ref : IndexOf(tree_).tensors) {
    const Tensor& tensor = TensorAt(tree_, ref);
    const std::optional<int> free = free_in(ref.index);
    shapes.Varint(tensor.ndim());
    for (int d = 0; d < tensor.ndim(); ++d) {
      if (!IsFree(tensor, d, free)) shapes.Varint(tensor.shape()[d]);
    }
  }
  proposal.match = FingerprintOf(shapes.bytes());
  proposal.describe = [this, free_in] {
    return DescribeLeaves(tree_, [&](const Leaf& leaf) {
      return DescribeExcept(leaf, free_in(&leaf - tree_.leaves().data()));
    });
  };
}

Fingerprint Redistributor::Key(const SharedOptions& options,
                               const Fingerprint& structure,
                               ByteSpan shapes) const {
  ByteWriter& key = call_.state().key;
  key.Clear();
  key.Fixed(call_.operation());
  key.Fixed(options.Hash());
  key.Fixed(structure);
  key.Raw(shapes);
  return FingerprintOf(key.bytes());
}

Fingerprint Redistributor::KeyOfOwnTree(const SharedOptions& options) const {
  return Key(options, IndexOf(tree_).fingerprint, call_.input().shapes());
}

Fingerprint Redistributor::KeyOfSentTree(const Agreement& agreement,
                                         int rank) const {
  const auto& parts = agreement[rank].parts;
  const Part& structure = parts[Part::kStructure];
  return Key(agreement.options(),
             structure.entry != nullptr ? structure.key : Fingerprint(),
             parts[Part::kShapes].bytes());
}

absl::Status Redistributor::SetPlanned(
    const absl::StatusOr<Redistribution*>& planned, Proposal& proposal) {
  TC_RETURN_IF_ERROR(planned.status());
  planned_ = *planned;
  proposal.SetOuts(OneOrNone(result_.out), OutCheck::kDone);
  return MatchOwnOut(planned_->result(), result_.out);
}

absl::Status CheckSplit(const SequenceSplit& split, int ranks) {
  TC_RETURN_IF_ERROR(split.status());
  if (split.ranks() == ranks) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the split is for ", split.ranks(),
                   " ranks, but the communicator has ", ranks));
}

absl::StatusOr<int> CheckLength(const Tensor& tensor, int dim, int64_t length,
                                std::string_view whose) {
  TC_ASSIGN_OR_RETURN(const int d, ResolveDim(dim, tensor.ndim()));
  if (tensor.shape()[d] == length) return d;
  return absl::InvalidArgumentError(
      absl::StrCat(tensor.ToString(), " has a length of ", tensor.shape()[d],
                   " along dim ", dim, ", but ", whose, " ", length));
}

absl::StatusOr<Dims> Resized(const Tensor& tensor, int dim, int64_t size) {
  Dims shape(tensor.shape().begin(), tensor.shape().end());
  shape[dim] = size;
  TC_RETURN_IF_ERROR(CountElements(tensor.dtype(), shape).status());
  return shape;
}

}  // namespace treecomm::internal
