#include "treecomm/core/ops/concat.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

bool IsNothing(const Leaf* leaf) {
  if (leaf == nullptr) return true;
  const auto* tensor = leaf->get_if<Tensor>();
  return tensor != nullptr && tensor->ndim() == 1 && tensor->shape()[0] == 0;
}

bool HasElements(const Leaf* leaf) {
  const Tensor* tensor = leaf != nullptr ? leaf->get_if<Tensor>() : nullptr;
  return tensor != nullptr && tensor->num_bytes() > 0;
}

std::vector<std::string_view> TagsOfLeaves(const Structure& structure) {
  std::vector<std::string_view> tags;
  for (const Node& node : structure.nodes()) {
    if (node.kind == NodeKind::kLeaf) tags.emplace_back(node.tag);
  }
  return tags;
}

struct ConcatOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("dim", options.dim);
    TC_RETURN_IF_ERROR(call.ReadInput(tree));
    for (LeafRef ref : IndexOf(tree).tensors) {
      const int ndim = TensorAt(tree, ref).ndim();
      if (ndim == 0 || IsNothing(&tree.leaves()[ref.index])) continue;
      if (auto dim = ResolveDim(options.dim, ndim); !dim.ok()) {
        return Annotate("at " + NameOfLeaf(tree, ref.index), dim.status());
      }
    }
    TC_RETURN_IF_ERROR(CheckOut(options.out, &tree, call.location()));
    proposal.SendTree(call.input());
    proposal.SetOuts(OneOrNone(options.out), OutCheck::kByFingerprint);
    return absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    parts.reserve(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(Tree part, rank == call.rank() ? Upload(call, tree)
                                     : agreement.HasPayload(rank)
                                         ? Unpack(call, agreement[rank])
                                         : agreement.SchemaOf(rank));
      parts.push_back(std::move(part));
    }
    auto aligned = Alignment::Of(parts, call.rank(), Absence::kNull);
    if (auto* difference = std::get_if<Difference>(&aligned)) {
      return difference->AmongRanks();
    }
    const Alignment& alignment = std::get<Alignment>(aligned);
    TC_ASSIGN_OR_RETURN(Schema result, Join(alignment));
    AppendTensors(work.AddResult(std::move(result)), work.outputs());
    PlanParts(agreement, alignment, work);
    return absl::OkStatus();
  }

  // The dim to join along, or -1 if that is out of range.
  int DimOf(const Tensor& tensor) const {
    return tensor.ndim() == 0
               ? 0
               : ResolveDim(options.dim, tensor.ndim()).value_or(-1);
  }

  bool CanJoin(const Leaf& a, const Leaf& b) const {
    const auto* x = a.get_if<Tensor>();
    const auto* y = b.get_if<Tensor>();
    if (x == nullptr || y == nullptr) return x == y;
    if (x->dtype() != y->dtype() || x->ndim() != y->ndim() || DimOf(*x) < 0)
      return false;
    for (int d = 0; d < x->ndim(); ++d) {
      if (d != DimOf(*x) && x->shape()[d] != y->shape()[d]) return false;
    }
    return true;
  }

  std::string_view TagOf(const Alignment& alignment, uint32_t leaf,
                         int rank) const {
    tags_of_rank.resize(call.size());
    if (tags_of_rank[rank].empty()) {
      tags_of_rank[rank] = TagsOfLeaves(TreeAccess::structure(parts[rank]));
    }
    return tags_of_rank[rank][alignment.IndexAt(leaf, rank)];
  }

  // A leaf of the result: a tensor, null, or `values` for a list.
  absl::StatusOr<Leaf> JoinLeaf(const Alignment& alignment, uint32_t leaf,
                                std::vector<Tree>& values) const {
    const Leaf* first = nullptr;
    const Leaf* empty = nullptr;
    int64_t length = 0;
    bool only_mine = true;
    for (int rank = 0; rank < call.size(); ++rank) {
      const Leaf* part = alignment.At(leaf, rank);
      if (IsNothing(part)) {
        if (empty == nullptr) empty = part;
        continue;
      }
      if (first == nullptr) first = part;
      if (!CanJoin(*first, *part)) {
        return alignment.DifferenceAt(leaf, DescribeType).AmongRanks();
      }
      only_mine &= rank == call.rank();
      if (const auto* tensor = part->get_if<Tensor>()) {
        length += tensor->ndim() == 0 ? 1 : tensor->shape()[DimOf(*tensor)];
      } else {
        values.emplace_back(*part);
        // Bindings send values of their own as bytes with a tag.
        if (part->get_if<Bytes>() != nullptr) {
          values.back() = values.back().WithTag(TagOf(alignment, leaf, rank));
        }
      }
    }
    const Leaf* model = first != nullptr ? first : empty;
    const Tensor* tensor = model != nullptr ? model->get_if<Tensor>() : nullptr;
    if (tensor == nullptr) return Leaf();
    if (first == nullptr) return Leaf(TensorAccess::SpecOf(*tensor));
    Dims shape(tensor->shape().begin(), tensor->shape().end());
    if (shape.empty()) shape.push_back(0);
    shape[DimOf(*tensor)] = length;
    const bool shares = only_mine && tensor->is_contiguous() && !options.copy;
    TC_ASSIGN_OR_RETURN(
        Tensor joined,
        shares ? tensor->Reshape(shape) : Tensor::Spec(tensor->dtype(), shape));
    return Leaf(std::move(joined));
  }

  // A leaf to which this rank adds no elements has the tag of the first rank
  // that adds some. Empty if that changes nothing.
  std::vector<std::string_view> BorrowedTags(const Alignment& alignment) const {
    const auto adds = [&](uint32_t leaf) {
      return HasElements(alignment.At(leaf, call.rank()));
    };
    if (std::all_of(tensor_leaves.begin(), tensor_leaves.end(), adds))
      return {};
    const auto aligned = TagsOfLeaves(*alignment.structure());
    std::vector<std::string_view> tags = aligned;
    for (uint32_t leaf : tensor_leaves) {
      if (adds(leaf)) continue;
      for (int rank = 0; rank < call.size(); ++rank) {
        if (!HasElements(alignment.At(leaf, rank))) continue;
        tags[leaf] = TagOf(alignment, leaf, rank);
        break;
      }
    }
    if (tags == aligned) tags.clear();
    return tags;
  }

  absl::StatusOr<Schema> Join(const Alignment& alignment) {
    const StructurePtr& structure = alignment.structure();
    TC_RETURN_IF_ERROR(structure->status());
    std::vector<Leaf> leaves(structure->root().num_leaves);
    std::vector<std::pair<uint32_t, Tree>> lists;
    for (uint32_t leaf : structure->index().leaves) {
      std::vector<Tree> values;
      TC_ASSIGN_OR_RETURN(leaves[leaf], JoinLeaf(alignment, leaf, values));
      if (!values.empty())
        lists.emplace_back(leaf, Tree::List(std::move(values)));
      if (leaves[leaf].kind() == Leaf::Kind::kTensor)
        tensor_leaves.push_back(leaf);
    }
    const std::vector<std::string_view> tags = BorrowedTags(alignment);
    if (lists.empty() && tags.empty()) {
      StructurePtr retyped = Retype(structure, leaves);
      return TreeAccess::Make(std::move(retyped), std::move(leaves));
    }
    std::vector<Tree> subtrees(leaves.size());
    for (const Node& node : structure->nodes()) {
      if (node.kind != NodeKind::kLeaf) continue;
      subtrees[node.first_leaf] =
          Tree(std::move(leaves[node.first_leaf]))
              .WithTag(tags.empty() ? std::string_view(node.tag)
                                    : tags[node.first_leaf]);
    }
    for (auto& [leaf, list] : lists) subtrees[leaf] = std::move(list);
    Schema result = Graft(*structure, subtrees);
    TC_RETURN_IF_ERROR(result.status());
    return result;
  }

  // Brings each rank's part of each tensor to its box in the result.
  void PlanParts(const Agreement& agreement, const Alignment& alignment,
                 Work& work) {
    Plan& plan = work.plan();
    std::vector<Pieces> pieces(call.size());
    std::vector<Move> own;
    bool uncut = call.uncut();
    for (uint32_t i = 0; i < tensor_leaves.size(); ++i) {
      const Tensor& whole = *work.outputs()[i];
      std::vector<Interval> box;
      for (int64_t size : whole.shape()) box.push_back({0, size});
      int64_t start = 0;
      for (int rank = 0; rank < call.size(); ++rank) {
        // Every rank lists every leaf, so equal sizes mean equal parts.
        Move move = {{Space::kInput}, {Space::kOutput}};
        if (const Leaf* leaf = alignment.At(tensor_leaves[i], rank);
            !IsNothing(leaf)) {
          const Tensor& part = *leaf->get_if<Tensor>();
          const int dim = DimOf(part);
          box[dim] = {start, part.ndim() == 0 ? 1 : part.shape()[dim]};
          start += box[dim].size;
          // Its box is one run of the result only if no dim lies outside it.
          for (int d = 0; d < dim; ++d) {
            uncut &= box[d].size == 1 ||
                     part.num_bytes() < call.topology().traits.direct_bytes;
          }
          const auto input = static_cast<uint32_t>(work.inputs().size());
          move = {{Space::kInput, input, Piece::kWhole, 0, part.num_bytes()},
                  {Space::kOutput, i, plan.AddBox(box), 0, part.num_bytes()}};
          if (rank == call.rank() || agreement.HasPayload(rank))
            work.inputs().push_back(&part);
        }
        if (agreement.HasPayload(rank)) {
          if (move.src.bytes > 0) plan.moves.push_back(move);
          continue;
        }
        pieces[rank].push_back(rank == call.rank() ? move.src : move.dst);
        if (rank == call.rank()) own.push_back(move);
      }
    }
    Pieces places;
    for (const Move& move : own) places.push_back(move.dst);
    if (!PlanAllGather(
            pieces, places,
            RoundsOfAllGather(pieces, call.topology(),
                              uncut ? InPlace::kLarge : InPlace::kNothing),
            call.topology(), plan)) {
      std::copy_if(own.begin(), own.end(), std::back_inserter(plan.moves),
                   [](const Move& move) { return move.src.bytes > 0; });
    }
  }

  Call& call;
  const Tree& tree;
  const ConcatOptions& options;
  // Each rank's tree: on the device if it is here already, and else its schema.
  std::vector<Tree> parts;
  mutable std::vector<std::vector<std::string_view>>
      tags_of_rank;  // On demand.
  std::vector<uint32_t>
      tensor_leaves;  // Those of the alignment that are tensors.
};

}  // namespace
}  // namespace internal

using internal::ConcatOperation;
using internal::Operation;
using internal::RunCollective;

absl::StatusOr<Tree> AllGatherConcat(Communicator& comm, const Tree& tree,
                                     const ConcatOptions& options,
                                     CallSite site) {
  return RunCollective<Tree, ConcatOperation>(
      comm, SpecOf(Operation::kAllGatherConcat, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareAllGatherConcat(Communicator& comm,
                                                const Tree& tree,
                                                const ConcatOptions& options,
                                                CallSite site) {
  return RunCollective<Prepared, ConcatOperation>(
      comm, SpecOf(Operation::kAllGatherConcat, options, site), tree, options);
}

}  // namespace treecomm
