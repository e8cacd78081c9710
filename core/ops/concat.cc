#include "treecomm/core/ops/concat.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/align.h"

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

class ConcatCall {
 public:
  ConcatCall(Call& call, const Tree& tree, const ConcatOptions& options)
      : call_(call), tree_(tree), options_(options), agreement_(call) {}

  absl::StatusOr<Tree> Run() {
    Proposal proposal;
    proposal.terms.Add("dim", options_.dim);
    proposal.verdict = Propose(proposal);
    TC_RETURN_IF_ERROR(agreement_.Reach(proposal));

    parts_.reserve(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(Tree part, PartOf(rank));
      parts_.push_back(std::move(part));
    }
    auto aligned = Alignment::Of(parts_, call_.rank(), Absence::kNull);
    if (auto* difference = std::get_if<Difference>(&aligned)) {
      return difference->AmongRanks();
    }
    const Alignment& alignment = std::get<Alignment>(aligned);
    TC_ASSIGN_OR_RETURN(Schema result, Join(alignment));
    TC_RETURN_IF_ERROR(
        agreement_.CheckOuts({&result, 1}, OneOrNone(options_.out)));
    TC_RETURN_IF_ERROR(GiveMemory(call_, result, options_.out));
    TC_RETURN_IF_ERROR(MoveData(alignment, result));
    return result;
  }

 private:
  absl::Status Propose(Proposal& proposal) {
    Input& input = call_.context().input;
    TC_RETURN_IF_ERROR(input.Read(tree_, call_.input_rules()));
    for (LeafRef ref : IndexOf(tree_).tensors) {
      const int ndim = TensorAt(tree_, ref).ndim();
      if (ndim == 0 || IsNothing(&tree_.leaves()[ref.index])) continue;
      if (auto dim = ResolveDim(options_.dim, ndim); !dim.ok()) {
        return Annotate("at " + NameOfLeaf(tree_, ref.index), dim.status());
      }
    }
    TC_RETURN_IF_ERROR(CheckOut(options_.out, &tree_, call_.location()));
    proposal.Show(call_, input);
    if (options_.out != nullptr) proposal.statement.Expect({options_.out, 1});
    return absl::OkStatus();
  }

  bool Arrived(int rank) const {
    return agreement_[rank].header.has(Header::kHasPayload);
  }

  // A rank's tree: on the device if it is here already, and else its schema.
  absl::StatusOr<Tree> PartOf(int rank) {
    if (rank == call_.rank()) return Upload(call_, tree_);
    TC_ASSIGN_OR_RETURN(Schema part, agreement_.SchemaOf(rank));
    if (Arrived(rank)) {
      TC_RETURN_IF_ERROR(
          Unpack(call_, part, agreement_[rank].payload(), nullptr));
    }
    return part;
  }

  // The dim to join along, or -1 if that is out of range.
  int DimOf(const Tensor& tensor) const {
    return tensor.ndim() == 0
               ? 0
               : ResolveDim(options_.dim, tensor.ndim()).value_or(-1);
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

  // A leaf of the result: a tensor, null, or `values` for a list.
  absl::StatusOr<Leaf> JoinLeaf(const Alignment& alignment, uint32_t leaf,
                                std::vector<Tree>& values) const {
    const Leaf* first = nullptr;
    const Leaf* empty = nullptr;
    int64_t length = 0;
    bool only_mine = true;
    for (int rank = 0; rank < call_.size(); ++rank) {
      const Leaf* part = alignment.At(leaf, rank);
      if (IsNothing(part)) {
        if (empty == nullptr) empty = part;
        continue;
      }
      if (first == nullptr) first = part;
      if (!CanJoin(*first, *part)) {
        return alignment.DifferenceAt(leaf, DescribeType).AmongRanks();
      }
      only_mine &= rank == call_.rank();
      if (const auto* tensor = part->get_if<Tensor>()) {
        length += tensor->ndim() == 0 ? 1 : tensor->shape()[DimOf(*tensor)];
      } else {
        values.emplace_back(*part);
      }
    }
    const Leaf* model = first != nullptr ? first : empty;
    const Tensor* tensor = model != nullptr ? model->get_if<Tensor>() : nullptr;
    if (tensor == nullptr) return Leaf();
    if (first == nullptr) return Leaf(TensorAccess::SpecOf(*tensor));
    Dims shape(tensor->shape().begin(), tensor->shape().end());
    if (shape.empty()) shape.push_back(0);
    shape[DimOf(*tensor)] = length;
    const bool shares = only_mine && tensor->is_contiguous() && !options_.copy;
    TC_ASSIGN_OR_RETURN(
        Tensor joined,
        shares ? tensor->Reshape(shape) : Tensor::Spec(tensor->dtype(), shape));
    return Leaf(std::move(joined));
  }

  // A leaf to which this rank adds no elements has the tag of the first rank
  // that adds some. Empty if that changes nothing.
  std::vector<std::string_view> BorrowedTags(const Alignment& alignment) const {
    const auto adds = [&](uint32_t leaf) {
      return HasElements(alignment.At(leaf, call_.rank()));
    };
    if (std::all_of(joined_.begin(), joined_.end(), adds)) return {};
    const auto aligned = TagsOfLeaves(*alignment.structure());
    std::vector<std::string_view> tags = aligned;
    std::vector<std::vector<std::string_view>> of_rank(call_.size());
    for (uint32_t leaf : joined_) {
      if (adds(leaf)) continue;
      for (int rank = 0; rank < call_.size(); ++rank) {
        if (!HasElements(alignment.At(leaf, rank))) continue;
        if (of_rank[rank].empty()) {
          of_rank[rank] = TagsOfLeaves(TreeAccess::structure(parts_[rank]));
        }
        tags[leaf] = of_rank[rank][alignment.IndexAt(leaf, rank)];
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
      if (leaves[leaf].kind() == Leaf::Kind::kTensor) joined_.push_back(leaf);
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

  absl::Status MoveData(const Alignment& alignment, const Tree& result) {
    Exchange exchange(call_);
    Plan& plan = exchange.plan();
    AppendTensors(result, exchange.outputs());
    std::vector<Pieces> pieces(call_.size());
    std::vector<Move> own;
    for (uint32_t i = 0; i < joined_.size(); ++i) {
      const Tensor& whole = *exchange.outputs()[i];
      std::vector<Interval> box;
      for (int64_t size : whole.shape()) box.push_back({0, size});
      int64_t start = 0;
      for (int rank = 0; rank < call_.size(); ++rank) {
        // Every rank lists every leaf, so equal sizes mean equal parts.
        Move move = {{Space::kInput}, {Space::kOutput}};
        if (const Leaf* leaf = alignment.At(joined_[i], rank);
            !IsNothing(leaf)) {
          const Tensor& part = *leaf->get_if<Tensor>();
          const int dim = DimOf(part);
          box[dim] = {start, part.ndim() == 0 ? 1 : part.shape()[dim]};
          start += box[dim].size;
          const auto input = static_cast<uint32_t>(exchange.inputs().size());
          move = {{Space::kInput, input, Piece::kWhole, 0, part.num_bytes()},
                  {Space::kOutput, i, plan.AddBox(box), 0, part.num_bytes()}};
          if (rank == call_.rank() || Arrived(rank))
            exchange.inputs().push_back(&part);
        }
        if (Arrived(rank)) {
          if (move.src.bytes > 0) plan.moves.push_back(move);
          continue;
        }
        pieces[rank].push_back(rank == call_.rank() ? move.src : move.dst);
        if (rank == call_.rank()) own.push_back(move);
      }
    }
    Pieces places;
    for (const Move& move : own) places.push_back(move.dst);
    if (!PlanAllGather(pieces, places,
                       RoundsOfAllGather(pieces, call_.topology()),
                       call_.topology(), plan)) {
      std::copy_if(own.begin(), own.end(), std::back_inserter(plan.moves),
                   [](const Move& move) { return move.src.bytes > 0; });
    }
    return exchange.Run();
  }

  Call& call_;
  const Tree& tree_;
  const ConcatOptions& options_;
  Agreement agreement_;
  std::vector<Tree> parts_;
  std::vector<uint32_t> joined_;  // The alignment's leaves that are tensors.
};

}  // namespace
}  // namespace internal

using internal::Call;
using internal::ConcatCall;
using internal::Operation;

absl::StatusOr<Tree> AllGatherConcat(Communicator& comm, const Tree& tree,
                                     const ConcatOptions& options,
                                     CallSite site) {
  return internal::RunCall(
      comm, {Operation::kAllGatherConcat, options.timeout, site},
      [&](Call& call) { return ConcatCall(call, tree, options).Run(); });
}

absl::StatusOr<Prepared> PrepareAllGatherConcat(Communicator& comm,
                                                const Tree& tree,
                                                const ConcatOptions& options,
                                                CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kAllGatherConcat, options.timeout, site},
      [&](Call& call) { return ConcatCall(call, tree, options).Run(); });
}

}  // namespace treecomm
