#include "treecomm/core/ops/internal/reduction_setup.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/by_subtree.h"
#include "treecomm/core/ops/internal/reduce_values.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

absl::Status CheckWeight(double weight, const Path& path) {
  if (std::isfinite(weight) && weight >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "weight ", path.empty() ? "" : "at " + PathToString(path) + " ", "is ",
      weight, ", but must be finite and not negative"));
}

}  // namespace

absl::Status CheckReduceOptions(const ReduceOptions& options) {
  bool known = static_cast<int>(options.op) < kNumReduceOps &&
               options.missing <= Missing::kSkip &&
               options.summation <= Summation::kAnyOrder;
  bool has_mean = options.op == ReduceOp::kMean;
  for (const auto& [path, op] : options.subtree_ops) {
    known &= static_cast<int>(op) < kNumReduceOps;
    has_mean |= op == ReduceOp::kMean;
  }
  if (!known) {
    return absl::InvalidArgumentError(
        "op, missing or summation is none of its enum's values");
  }
  if (!options.weight && options.subtree_weights.empty())
    return absl::OkStatus();
  TC_RETURN_IF_ERROR(CheckWeight(options.weight.value_or(1), {}));
  for (const auto& [path, weight] : options.subtree_weights) {
    TC_RETURN_IF_ERROR(CheckWeight(weight, path));
  }
  if (!has_mean) return absl::InvalidArgumentError("a weight needs a mean");
  return absl::OkStatus();
}

void AddSharedOptions(const ReduceOptions& options, std::optional<int> root,
                      std::string& text, SharedOptions& shared) {
  if (options.subtree_ops.empty()) {
    shared.Add("subtree_ops", 0, "none");
  } else {
    text = DescribeSubtrees(options.subtree_ops, ReduceOpName);
    shared.Add("subtree_ops", text);
  }
  const bool skips = options.missing == Missing::kSkip;
  shared.Add("op", static_cast<int>(options.op), ReduceOpName(options.op));
  shared.Add("missing", skips, skips ? "skip" : "error");
  const bool by_subtree = !skips && !options.subtree_weights.empty();
  shared.Add("subtree_weights", by_subtree, by_subtree ? "some" : "none");
  shared.Add("summation", static_cast<int>(options.summation),
             SummationName(options.summation));
  shared.Add("root", root.value_or(-1));
}

absl::StatusOr<std::vector<ReduceOp>> ResolveOps(const Tree& tree,
                                                 const ReduceOptions& options) {
  TC_ASSIGN_OR_RETURN(
      std::vector<ReduceOp> ops,
      ByLeaf(tree, options.op, options.subtree_ops, "subtree_ops", "ops",
             options.missing == Missing::kSkip));
  for (LeafRef ref : IndexOf(tree).tensors) {
    if (CanReduce(ref.type.dtype, ops[ref.index])) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the leaf at ", NameOfLeaf(tree, ref.index), " is ",
                     DTypeName(ref.type.dtype), ", which has no ",
                     ReduceOpName(ops[ref.index])));
  }
  return ops;
}

absl::StatusOr<std::vector<double>> ResolveWeights(
    const Tree& tree, const ReduceOptions& options) {
  return ByLeaf(tree, options.weight.value_or(1), options.subtree_weights,
                "subtree_weights", "weights",
                options.missing == Missing::kSkip);
}

Contributors Contributors::All(const Tree& tree, int ranks) {
  Contributors contributors = {
      {std::vector<int>(ranks)},
      std::vector<uint32_t>(IndexOf(tree).tensors.size())};
  std::iota(contributors.sets[0].begin(), contributors.sets[0].end(), 0);
  return contributors;
}

absl::StatusOr<ReductionSetup> ReductionSetup::Make(
    const Tree& tree, Contributors contributors, const ReduceOptions& options,
    const Topology& topology) {
  TC_ASSIGN_OR_RETURN(std::vector<ReduceOp> ops, ResolveOps(tree, options));
  std::vector<ReduceTensor> tensors;
  for (LeafRef ref : IndexOf(tree).tensors) {
    tensors.push_back({ref.type.dtype, ops[ref.index],
                       TensorAt(tree, ref).num_elements(),
                       contributors.set_of_tensor[tensors.size()]});
  }
  ReduceLayout layout(std::move(tensors), std::move(contributors.sets),
                      topology.traits);
  StructurePtr structure = Retype(
      TreeAccess::shared_structure(tree), [&](uint32_t leaf, LeafType type) {
        const ReduceOp op = ops[leaf];
        if (type.kind != Leaf::Kind::kTensor)
          return LeafType{ReducedKind(type.kind, op)};
        return LeafType{type.kind, ReducedDType(type.dtype, op)};
      });
  std::vector<Leaf> leaves(tree.leaves().size());
  for (LeafRef ref : structure->index().tensors) {
    TC_ASSIGN_OR_RETURN(
        leaves[ref.index],
        Tensor::Spec(ref.type.dtype, TensorAt(tree, ref).shape()));
  }
  ResultLayout result(TreeAccess::Make(std::move(structure), std::move(leaves)),
                      layout.result_offsets);
  return ReductionSetup{std::move(ops), std::move(layout), std::move(result)};
}

}  // namespace treecomm::internal
