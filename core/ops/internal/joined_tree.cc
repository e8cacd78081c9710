#include "treecomm/core/ops/internal/joined_tree.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/row_lists.h"
#include "treecomm/core/ops/internal/scalars.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

using Part = JoinedTree::Part;

bool HasElements(const Leaf* leaf) {
  const Tensor* tensor = leaf != nullptr ? leaf->get_if<Tensor>() : nullptr;
  return tensor != nullptr && tensor->num_bytes() > 0;
}

class Joiner {
 public:
  Joiner(absl::Span<const Tree> trees, int rank, const ConcatOptions& options,
         const Alignment& alignment)
      : trees_(trees), rank_(rank), options_(options), alignment_(alignment) {}

  absl::StatusOr<JoinedTree> Run() && {
    const StructurePtr& structure = alignment_.structure();
    TC_RETURN_IF_ERROR(structure->status());
    leaves_.resize(structure->root().num_leaves);
    joined_.outputs.reserve(structure->index().tensors.size());
    joined_.parts.reserve(structure->index().tensors.size() * trees_.size());
    for (const uint32_t leaf : structure->index().leaves)
      TC_RETURN_IF_ERROR(JoinLeaf(leaf));
    StructurePtr retyped = Retype(structure, leaves_);
    joined_.schema = TreeAccess::Make(std::move(retyped), std::move(leaves_));
    if (subtrees_.empty()) return std::move(joined_);
    joined_.schema = ReplaceLeaves(joined_.schema, [&](uint32_t leaf) {
      const auto found = subtrees_.find(leaf);
      return found != subtrees_.end() ? &found->second : nullptr;
    });
    TC_RETURN_IF_ERROR(joined_.schema.status());
    return std::move(joined_);
  }

 private:
  int size() const { return static_cast<int>(trees_.size()); }

  // Null if the rank adds nothing.
  const Leaf* PartAt(uint32_t leaf, int rank) const {
    const Leaf* part = alignment_.At(leaf, rank);
    return AddsNothing(part) ? nullptr : part;
  }

  std::string_view TagOf(uint32_t leaf, int rank) {
    tags_.resize(size());
    if (tags_[rank].empty())
      tags_[rank] = TagsOfLeaves(TreeAccess::structure(trees_[rank]));
    return tags_[rank][alignment_.IndexAt(leaf, rank)];
  }

  std::string At(uint32_t leaf) const {
    return "at " + PathToString(alignment_.structure()->PathOfLeaf(leaf));
  }

  absl::Status Differ(uint32_t leaf) const {
    return alignment_.DifferenceAt(leaf, DescribeType).AmongRanks();
  }

  absl::Status JoinLeaf(uint32_t leaf) {
    const Leaf* first = nullptr;
    const Leaf* empty = nullptr;
    for (int rank = 0; rank < size(); ++rank) {
      const Leaf* part = alignment_.At(leaf, rank);
      if (AddsNothing(part)) {
        if (empty == nullptr) empty = part;
      } else if (first == nullptr) {
        first = part;
      } else if (part->kind() != first->kind() &&
                 std::max(part->kind(), first->kind()) >= Leaf::Kind::kOpaque) {
        return Differ(leaf);
      }
    }
    if (first == nullptr) return JoinNothing(leaf, empty);
    if (const Tree* list = ListIn(*first)) return JoinLists(leaf, *list);
    if (const auto* tensor = first->get_if<Tensor>())
      return JoinTensors(leaf, *tensor);
    std::vector<Tree> values;
    for (int rank = 0; rank < size(); ++rank) {
      const Leaf* part = PartAt(leaf, rank);
      if (part == nullptr) continue;
      values.emplace_back(*part);
      // Bindings send values of their own as bytes with a tag.
      if (part->get_if<Bytes>() != nullptr)
        values.back() = values.back().WithTag(TagOf(leaf, rank));
    }
    subtrees_.emplace(leaf, Tree::List(std::move(values)));
    return absl::OkStatus();
  }

  absl::Status JoinNothing(uint32_t leaf, const Leaf* empty) {
    if (empty == nullptr) return absl::OkStatus();
    if (options_.length.value_or(0) > 0) {
      return absl::FailedPreconditionError(
          absl::StrCat(At(leaf), ": the ranks have no rows, and length is ",
                       *options_.length));
    }
    if (const Tree* list = ListIn(*empty)) {
      subtrees_.emplace(leaf, *list);
    } else {
      leaves_[leaf] = TensorAccess::SpecOf(*empty->get_if<Tensor>());
      joined_.outputs.push_back({0, 0, 0});
    }
    return absl::OkStatus();
  }

  // Takes the rows that each rank has, and leaves those that it gives, with
  // their places. Returns their total.
  absl::StatusOr<int64_t> Deal(uint32_t leaf, absl::Span<Part> parts,
                               bool are_rows) const {
    int64_t total = 0;
    for (const Part& part : parts) total += part.rows.size;
    const int64_t length = are_rows ? options_.length.value_or(total) : total;
    const bool interleaves =
        are_rows && options_.order == ConcatOrder::kInterleaved;
    const auto share_of = [&](const Part& part) {
      return (length + size() - 1 - part.rank) / size();
    };
    if (length > total ||
        (interleaves && std::ranges::any_of(parts, [&](const Part& part) {
           return part.rows.size < share_of(part);
         }))) {
      std::vector<std::string> counts;
      for (const Part& part : parts)
        counts.push_back(absl::StrCat(part.rows.size));
      return absl::FailedPreconditionError(
          absl::StrCat(At(leaf), ": the ranks' rows do not make ", length,
                       interleaves ? " interleaved" : "",
                       " rows: ", GroupByRank(counts, "has", "have")));
    }
    int64_t start = 0;
    for (Part& part : parts) {
      part.rows =
          interleaves
              ? Interval{part.rank, share_of(part)}
              : Interval{start, std::min(part.rows.size, length - start)};
      start += part.rows.size;
    }
    return length;
  }

  // Null if the leaf has none.
  const Leaf* PadOf(uint32_t leaf) const {
    if (!options_.pad) return nullptr;
    const Structure& pads = TreeAccess::structure(*options_.pad);
    const Node& node =
        pads.nodes()[pads.Descend(alignment_.structure()->PathOfLeaf(leaf))
                         .first];
    if (node.kind != NodeKind::kLeaf || node.type.kind == Leaf::Kind::kNull)
      return nullptr;
    return &options_.pad->leaves()[node.first_leaf];
  }

  absl::Status JoinTensors(uint32_t leaf, const Tensor& first) {
    const bool stacks = first.ndim() == 0;
    const int dim =
        stacks ? 0 : ResolveDim(options_.dim, first.ndim()).value_or(-1);
    if (dim < 0) return Differ(leaf);
    Dims shape =
        stacks ? Dims{0} : Dims(first.shape().begin(), first.shape().end());
    JoinedTree::Output output = {static_cast<uint32_t>(joined_.parts.size()),
                                 static_cast<uint32_t>(size()), dim};
    bool ragged = false;
    bool only_mine = true;
    for (int rank = 0; rank < size(); ++rank) {
      const Leaf* part = PartAt(leaf, rank);
      const Tensor* tensor = part != nullptr ? part->get_if<Tensor>() : nullptr;
      joined_.parts.push_back({rank, tensor, {}});
      if (tensor == nullptr) continue;
      if (tensor->dtype() != first.dtype() || tensor->ndim() != first.ndim())
        return Differ(leaf);
      joined_.parts.back().rows.size = stacks ? 1 : tensor->shape()[dim];
      only_mine &= rank == rank_;
      for (int d = 0; d < tensor->ndim(); ++d) {
        ragged |= d != dim && tensor->shape()[d] != first.shape()[d];
        shape[d] = std::max(shape[d], tensor->shape()[d]);
      }
    }
    if (ragged) {
      const Leaf* pad = PadOf(leaf);
      if (pad == nullptr) return Differ(leaf);
      absl::StatusOr<Tensor> scalar = ScalarOf(*pad, first.dtype());
      if (!scalar.ok()) return Annotate("pad " + At(leaf), scalar.status());
      output.pad = *std::move(scalar);
    }
    TC_ASSIGN_OR_RETURN(
        shape[dim],
        Deal(leaf, absl::MakeSpan(joined_.parts).last(size()), !stacks));
    if (!stacks && options_.order == ConcatOrder::kInterleaved)
      output.step = size();
    joined_.outputs.push_back(std::move(output));
    const bool shares = only_mine && first.is_contiguous() && !options_.copy &&
                        (stacks || shape[dim] == first.shape()[dim]);
    TC_ASSIGN_OR_RETURN(
        leaves_[leaf],
        shares ? first.Reshape(shape) : Tensor::Spec(first.dtype(), shape));
    BorrowTag(leaf);
    return absl::OkStatus();
  }

  // A leaf to which this rank adds no elements has the tag of the first rank
  // that adds some.
  void BorrowTag(uint32_t leaf) {
    if (HasElements(alignment_.At(leaf, rank_))) return;
    if (aligned_tags_.empty())
      aligned_tags_ = TagsOfLeaves(*alignment_.structure());
    for (int rank = 0; rank < size(); ++rank) {
      if (!HasElements(alignment_.At(leaf, rank))) continue;
      if (const std::string_view tag = TagOf(leaf, rank);
          tag != aligned_tags_[leaf]) {
        subtrees_.emplace(leaf, Tree(leaves_[leaf]).WithTag(tag));
      }
      return;
    }
  }

  absl::Status JoinLists(uint32_t leaf, const Tree& first) {
    std::vector<Part> parts;
    for (int rank = 0; rank < size(); ++rank) {
      const Leaf* part = PartAt(leaf, rank);
      parts.push_back({rank,
                       nullptr,
                       {0, part != nullptr ? std::ssize(*ListIn(*part)) : 0}});
    }
    TC_ASSIGN_OR_RETURN(const int64_t length,
                        Deal(leaf, absl::MakeSpan(parts), true));
    const int64_t step =
        options_.order == ConcatOrder::kInterleaved ? size() : 1;
    std::vector<int> rank_of_row(length);
    for (const Part& part : parts) {
      for (int64_t i = 0; i < part.rows.size; ++i)
        rank_of_row[part.rows.start + i * step] = part.rank;
    }
    // A list's tensors are in the order of its entries, so each rank has a next
    // one.
    std::vector<int64_t> next_entry(size());
    std::vector<size_t> next_tensor(size());
    std::vector<Tree> entries;
    for (const int rank : rank_of_row) {
      const Tree& list = *ListIn(*PartAt(leaf, rank));
      const Tree& entry =
          entries.emplace_back(SchemaOf(list[next_entry[rank]++]));
      for (size_t i = IndexOf(entry).tensors.size(); i > 0; --i) {
        joined_.outputs.push_back(
            {static_cast<uint32_t>(joined_.parts.size()), 1, -1});
        joined_.parts.push_back(
            {rank,
             &TensorAt(list, IndexOf(list).tensors[next_tensor[rank]++]),
             {}});
      }
    }
    subtrees_.emplace(leaf,
                      Tree::List(std::move(entries)).WithTag(first.tag()));
    return absl::OkStatus();
  }

  const absl::Span<const Tree> trees_;
  const int rank_;
  const ConcatOptions& options_;
  const Alignment& alignment_;
  JoinedTree joined_;
  // The result by leaf of the alignment, but for those that a subtree replaces.
  std::vector<Leaf> leaves_;
  std::map<uint32_t, Tree> subtrees_;
  // Both are filled on demand.
  std::vector<std::vector<std::string_view>> tags_;  // By rank.
  std::vector<std::string_view> aligned_tags_;
};

}  // namespace

bool AddsNothing(const Leaf* leaf) {
  if (leaf == nullptr) return true;
  if (const auto* tensor = leaf->get_if<Tensor>())
    return tensor->ndim() == 1 && tensor->shape()[0] == 0;
  const Tree* list = ListIn(*leaf);
  return list != nullptr && list->size() == 0;
}

absl::StatusOr<JoinedTree> JoinedTree::Of(absl::Span<const Tree> trees,
                                          int rank,
                                          const ConcatOptions& options) {
  const auto aligned = Alignment::Of(trees, rank, Absence::kNull);
  if (const auto* difference = std::get_if<Difference>(&aligned))
    return difference->AmongRanks();
  return Joiner(trees, rank, options, std::get<Alignment>(aligned)).Run();
}

}  // namespace treecomm::internal
