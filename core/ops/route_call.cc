#include "treecomm/core/ops/route_call.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/out.h"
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

absl::Status RouteCall::ReadOwn() {
  InputRules rules = call_.input_rules();
  rules.tensors_only = true;
  TC_RETURN_IF_ERROR(call_.context().input.Read(tree_, rules));
  return CheckOut(delivery_.out, &tree_, call_.location());
}

absl::Status RouteCall::ShowFromRoot(int root) {
  TC_RETURN_IF_ERROR(call_.CheckRank("root", root));
  const bool is_root = call_.rank() == root;
  if (is_root) {
    Input& input = call_.context().input;
    TC_RETURN_IF_ERROR(input.Read(tree_, call_.input_rules()));
    input.Describe(proposal_.statement);
  }
  return CheckOut(delivery_.out, is_root ? &tree_ : nullptr, call_.location());
}

void RouteCall::MatchTensors(std::optional<int> free_dim) {
  ByteWriter& shapes = call_.context().key;
  shapes.Clear();
  shapes.Fixed(IndexOf(tree_).out_fingerprint);
  for (LeafRef ref : IndexOf(tree_).tensors) {
    const Tensor& tensor = TensorAt(tree_, ref);
    shapes.Varint(tensor.ndim());
    for (int d = 0; d < tensor.ndim(); ++d) {
      if (!IsFree(tensor, d, free_dim)) shapes.Varint(tensor.shape()[d]);
    }
  }
  proposal_.match = FingerprintOf(shapes.bytes());
  proposal_.evidence = [this, free_dim] {
    return DescribeLeaves(tree_, [&](const Leaf& leaf) {
      return DescribeExcept(leaf, free_dim);
    });
  };
}

Fingerprint RouteCall::Key(std::string_view what, const Fingerprint& structure,
                           ByteSpan shapes) const {
  ByteWriter& key = call_.context().key;
  key.Clear();
  key.Text(what);
  key.Fixed(call_.operation());
  key.Fixed(proposal_.terms.Hash());
  key.Fixed(structure);
  key.Raw(shapes);
  return FingerprintOf(key.bytes());
}

Fingerprint RouteCall::KeyOfOwn(std::string_view what) const {
  return Key(what, IndexOf(tree_).fingerprint, call_.context().input.shapes());
}

Fingerprint RouteCall::KeyOfShown(std::string_view what, int rank) const {
  const auto& parts = agreement_[rank].parts;
  const Part& structure = parts[Part::kStructure];
  return Key(what, structure.entry != nullptr ? structure.key : Fingerprint(),
             parts[Part::kShapes].bytes());
}

absl::StatusOr<Tree> RouteCall::RunKnown(const absl::StatusOr<Route*>& route) {
  proposal_.verdict = route.status();
  if (route.ok() && delivery_.out != nullptr) {
    proposal_.verdict = MatchOwnOut((*route)->result(), *delivery_.out);
  }
  TC_RETURN_IF_ERROR(agreement_.Reach(proposal_));
  return (*route)->Run(call_, tree_, delivery_);
}

absl::Status RouteCall::Agree() {
  if (proposal_.verdict.ok() && delivery_.out != nullptr) {
    proposal_.statement.Expect({delivery_.out, 1});
  }
  return agreement_.Reach(proposal_);
}

absl::StatusOr<Tree> RouteCall::RunLearned(const Route& route,
                                           const Tree& own) {
  if (agreement_.any_out()) {
    TC_RETURN_IF_ERROR(agreement_.Confirm(
        MatchOuts({&route.result(), 1}, OneOrNone(delivery_.out))));
  }
  return route.Run(call_, own, delivery_);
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
