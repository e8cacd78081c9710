#include "treecomm/core/ops/internal/reduction_setup.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/reduce_values.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

template <typename T>
using BySubtree = std::vector<std::pair<Path, T>>;

// A path then comes after every path above it.
template <typename T>
std::vector<const std::pair<Path, T>*> Sorted(const BySubtree<T>& entries) {
  std::vector<const std::pair<Path, T>*> sorted;
  sorted.reserve(entries.size());
  for (const auto& entry : entries) sorted.push_back(&entry);
  std::sort(sorted.begin(), sorted.end(),
            [](const auto* a, const auto* b) { return *a < *b; });
  return sorted;
}

// The value for each leaf. `what` is "ops" or "weights".
template <typename T>
absl::StatusOr<std::vector<T>> ByLeaf(const Tree& tree, T others,
                                      const BySubtree<T>& entries,
                                      std::string_view what, Missing missing) {
  const Structure& structure = TreeAccess::structure(tree);
  std::vector<T> values(tree.leaves().size(), others);
  const std::pair<Path, T>* previous = nullptr;
  for (const auto* entry : Sorted(entries)) {
    const auto& [path, value] = *entry;
    if (previous != nullptr && previous->first == path &&
        previous->second != value) {
      return absl::InvalidArgumentError(absl::StrCat(
          "subtree_", what, " has two ", what, " for ", PathToString(path)));
    }
    previous = entry;
    const auto [node, depth] = structure.Descend(path);
    if (depth == path.size()) {
      std::fill_n(values.begin() + structure.nodes()[node].first_leaf,
                  structure.nodes()[node].num_leaves, value);
    } else if (missing != Missing::kSkip) {
      return absl::InvalidArgumentError(
          absl::StrCat("subtree_", what, " names ", PathToString(path),
                       ", which is not in the tree"));
    }
  }
  return values;
}

absl::Status CheckWeight(double weight, const Path& path) {
  if (std::isfinite(weight) && weight >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "weight ", path.empty() ? "" : "at " + PathToString(path) + " ", "is ",
      weight, ", but must be finite and not negative"));
}

// In a form that does not depend on their order.
std::string DescribeSubtreeOps(const ReduceOptions& options) {
  std::string text;
  ByteWriter exact;  // The text cuts long keys short.
  for (const auto* entry : Sorted(options.subtree_ops)) {
    absl::StrAppend(&text, text.empty() ? "" : " and ",
                    ReduceOpName(entry->second), " at ",
                    PathToString(entry->first));
    for (const Key& key : entry->first) {
      if (key.text().size() > kMaxQuotedBytes) exact.Text(key.text());
    }
  }
  if (exact.size() > 0)
    absl::StrAppend(&text, " #", absl::Hex(FingerprintOf(exact.bytes()).low));
  return text;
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
    text = DescribeSubtreeOps(options);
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
      ByLeaf(tree, options.op, options.subtree_ops, "ops", options.missing));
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
                "weights", options.missing);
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
