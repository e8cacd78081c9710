#include "treecomm/core/protocol/out_checks.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/overlap.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

std::string NameOfOut(size_t index, size_t count) {
  return count == 1 ? "out" : absl::StrCat("out[", index, "]");
}

class OverlapCheck {
 public:
  OverlapCheck(absl::Span<const Tree> outs,
               absl::Span<const Tree* const> inputs, std::vector<Tie>* ties)
      : outs_(outs), inputs_(inputs), ties_(ties) {}

  absl::Status Run(Location device, bool& in_place) {
    for (uint32_t i = 0; i < outs_.size(); ++i) {
      TC_RETURN_IF_ERROR(AddOut(i, device));
      if (inputs_[i] != nullptr) AddInput(i, device);
    }
    absl::Status status;
    ForEachGroupThatMayOverlap(tensors_, [&](absl::Span<const uint32_t> group) {
      status = CheckGroup(group, in_place);
      return status.ok();
    });
    return status;
  }

 private:
  struct Use {
    const Tensor* tensor;
    uint32_t tree;
    uint32_t leaf;
    uint32_t position;  // Among its tree's tensors.
    bool is_out;
    bool repeats = false;  // Whether it is tied to an earlier one.
  };

  void Add(const Use& use) {
    uses_.push_back(use);
    tensors_.push_back(use.tensor);
  }

  absl::Status CheckGroup(absl::Span<const uint32_t> group, bool& in_place) {
    absl::InlinedVector<uint32_t, 2> sorted(group.begin(), group.end());
    std::ranges::sort(sorted);
    for (const uint32_t i : sorted) {
      const Use& out = uses_[i];
      if (!out.is_out || out.repeats) continue;
      for (const uint32_t j : sorted) {
        if (uses_[j].is_out && j <= i) continue;
        TC_RETURN_IF_ERROR(Compare(out, uses_[j], in_place));
      }
    }
    return absl::OkStatus();
  }

  const Tree& TreeOf(const Use& use) const {
    return use.is_out ? outs_[use.tree] : *inputs_[use.tree];
  }

  std::string Name(const Use& use) const {
    return absl::StrCat(
        use.is_out ? NameOfOut(use.tree, outs_.size()) : "the input", " at ",
        NameOfLeaf(TreeOf(use), use.leaf));
  }

  absl::Status AddOut(uint32_t tree, Location device) {
    const Tree& out = outs_[tree];
    if (!out.status().ok()) {
      return {out.status().code(), absl::StrCat(NameOfOut(tree, outs_.size()),
                                                ": ", out.status().message())};
    }
    uint32_t position = 0;
    for (LeafRef ref : IndexOf(out).tensors) {
      const Tensor& tensor = TensorAt(out, ref);
      const Use use = {&tensor, tree, ref.index, position++, true};
      if (tensor.num_bytes() == 0) continue;
      const std::string problem = WhyNotWritable(tensor, device);
      if (!problem.empty())
        return absl::InvalidArgumentError(Name(use) + problem);
      Add(use);
    }
    return absl::OkStatus();
  }

  void AddInput(uint32_t tree, Location device) {
    uint32_t position = 0;
    for (LeafRef ref : IndexOf(*inputs_[tree]).tensors) {
      const Tensor& tensor = TensorAt(*inputs_[tree], ref);
      if (tensor.num_bytes() > 0 && tensor.location() == device) {
        Add({&tensor, tree, ref.index, position, false});
      }
      ++position;
    }
  }

  bool HaveOnePath(const Use& out, const Use& input) const {
    if (out.tree != input.tree) return false;
    if (IndexOf(TreeOf(out)).out_fingerprint ==
        IndexOf(TreeOf(input)).out_fingerprint) {
      return out.position == input.position;
    }
    return TreeAccess::structure(TreeOf(out)).PathOfLeaf(out.leaf) ==
           TreeAccess::structure(TreeOf(input)).PathOfLeaf(input.leaf);
  }

  // Whether an input with ties has this very tensor at its path.
  bool IsOwnInput(const Use& out) const {
    const Tree& input = *inputs_[out.tree];
    const StructureIndex& index = IndexOf(input);
    return index.out_fingerprint == IndexOf(TreeOf(out)).out_fingerprint &&
           IsSameView(*out.tensor,
                      TensorAt(input, index.tensors[out.position]));
  }

  absl::Status Compare(const Use& out, Use& other, bool& in_place) const {
    const bool same = IsSameView(*out.tensor, *other.tensor);
    if (same && other.is_out && ties_ != nullptr) {
      other.repeats = true;
      ties_->push_back({out.position, other.position});
    } else if (same && !other.is_out &&
               (HaveOnePath(out, other) ||
                (ties_ != nullptr && IsOwnInput(out)))) {
      in_place = true;
    } else if (Overlap(*out.tensor, *other.tensor)) {
      return absl::InvalidArgumentError(
          absl::StrCat(Name(out), " overlaps ", Name(other)));
    }
    return absl::OkStatus();
  }

  absl::Span<const Tree> outs_;
  absl::Span<const Tree* const> inputs_;
  std::vector<Tie>* const ties_;
  std::vector<Use> uses_;
  std::vector<const Tensor*> tensors_;  // Of `uses_`.
};

bool CanHold(const Tree& out, const Schema& result) {
  const StructureIndex& out_index = IndexOf(out);
  const StructureIndex& result_index = IndexOf(result);
  return out_index.out_fingerprint == result_index.out_fingerprint &&
         std::equal(out_index.tensors.begin(), out_index.tensors.end(),
                    result_index.tensors.begin(), [&](LeafRef a, LeafRef b) {
                      return TensorAt(out, a).shape() ==
                             TensorAt(result, b).shape();
                    });
}

}  // namespace

std::string WhyNotWritable(const Tensor& tensor, Location device) {
  if (tensor.location() != device) {
    return absl::StrCat(" is on ", tensor.location().ToString(),
                        ", but the communicator on ", device.ToString());
  }
  if (tensor.is_read_only()) return " is read-only";
  return OverlapsItself(tensor) ? " overlaps itself" : "";
}

absl::Status CheckOuts(absl::Span<const Tree> outs,
                       absl::Span<const Tree* const> inputs, Location device,
                       bool* in_place, std::vector<Tie>* ties) {
  bool ignored = false;
  return OverlapCheck(outs, inputs, ties)
      .Run(device, in_place != nullptr ? *in_place : ignored);
}

absl::Status CheckOnePerRank(std::string_view what, size_t trees, int ranks) {
  if (trees == static_cast<size_t>(ranks)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " has ", trees, " trees for ", ranks, " ranks"));
}

absl::Status MatchOuts(absl::Span<const Schema> results,
                       absl::Span<const Tree> outs) {
  for (size_t i = 0; i < outs.size(); ++i) {
    if (CanHold(outs[i], results[i])) continue;
    const Difference difference =
        FindDifference({outs[i], results[i]}, [](const Leaf& leaf) {
          return leaf.kind() == Leaf::Kind::kTensor ? leaf.ToString()
                                                    : "a plain value";
        }).value_or(Difference{{}, {"another tree", "its own"}});
    return absl::FailedPreconditionError(absl::StrCat(
        NameOfOut(i, outs.size()), " does not match the result at ",
        PathToString(difference.path), ": out has ", difference.facts[0],
        ", the result has ", difference.facts[1]));
  }
  return absl::OkStatus();
}

absl::Status MatchOwnOut(const Schema& result, const Tree* out) {
  const absl::Status status = MatchOuts({&result, 1}, OneOrNone(out));
  return status.ok() ? status : absl::InvalidArgumentError(status.message());
}

}  // namespace treecomm::internal
