#include "treecomm/core/ops/reduce.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/reduce_flat.h"
#include "treecomm/core/ops/reduce_recipe.h"
#include "treecomm/core/ops/reduce_union.h"
#include "treecomm/core/ops/reduce_values.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/structure_codec.h"

namespace treecomm {
namespace internal {
namespace {

// Ranks normally have one structure, so none is sent: they compare fingerprints
// and pack their tensors in the recipe's order. With Missing::kSkip they show
// their trees, and the recipe is made for the union.
class ReduceCall {
 public:
  ReduceCall(Call& call, const Tree& tree, const ReduceOptions& options)
      : call_(call),
        tree_(tree),
        options_(options),
        root_(call.operation() == Operation::kReduce
                  ? std::optional(options.root)
                  : std::nullopt),
        receives_(root_.value_or(call.rank()) == call.rank()),
        out_(receives_ ? options.out : nullptr),
        input_(call.context().input),
        agreement_(call) {}

  absl::StatusOr<Tree> Run() {
    const bool skips = options_.missing == Missing::kSkip;
    Proposal proposal;
    std::string subtree_ops;
    if (options_.subtree_ops.empty()) {
      proposal.terms.Add("subtree_ops", 0, "none");
    } else {
      subtree_ops = DescribeSubtreeOps(options_);
      proposal.terms.Add("subtree_ops", subtree_ops);
    }
    proposal.terms.Add("op", static_cast<int>(options_.op),
                       ReduceOpName(options_.op));
    proposal.terms.Add("missing", skips, skips ? "skip" : "error");
    proposal.terms.Add("summation", static_cast<int>(options_.summation),
                       options_.summation == Summation::kDefault ? "default"
                       : options_.summation == Summation::kDeterministic
                           ? "deterministic"
                           : "fast halves");
    proposal.terms.Add("root", root_.value_or(-1));
    proposal.verdict = CheckInput();
    proposal.Require(
        [&] { return skips ? ProposeAny(proposal) : ProposeSame(proposal); });
    if (options_.weight) {
      proposal.statement.extra = {
          reinterpret_cast<const std::byte*>(&*options_.weight),
          sizeof(double)};
    }
    TC_RETURN_IF_ERROR(agreement_.Reach(proposal));
    if (!call_.unchecked()) TC_RETURN_IF_ERROR(ReadNotices());
    TC_RETURN_IF_ERROR(skips ? ReduceUnion() : ReduceSame());
    return receives_ ? std::move(*result_) : Tree();
  }

 private:
  absl::Status CheckInput() {
    TC_RETURN_IF_ERROR(CheckReduceOptions(options_));
    TC_RETURN_IF_ERROR(call_.CheckRank("root", options_.root));
    if (!root_ && options_.root != 0) {
      return absl::InvalidArgumentError("AllReduce has no root; call Reduce");
    }
    if (call_.unchecked() &&
        (options_.weight || options_.missing == Missing::kSkip)) {
      return absl::InvalidArgumentError(
          "a weight, and missing keys, cannot travel with check=false");
    }
    TC_RETURN_IF_ERROR(input_.Read(tree_, call_.input_rules()));
    return CheckOut(out_, &tree_, call_.location());
  }

  absl::Status ProposeSame(Proposal& proposal) {
    proposal.Match(input_);
    Context& context = call_.context();
    const Fingerprint key =
        Combine(Combine(IndexOf(tree_).fingerprint, proposal.match),
                proposal.terms.Hash());
    TC_ASSIGN_OR_RETURN(recipe_, context.Memo<ReduceRecipe>(key, [&] {
      return ReduceRecipe::Make(tree_, Teams::Everyone(tree_, call_.size()),
                                options_, root_, call_.topology());
    }));
    if (out_ != nullptr) {
      TC_RETURN_IF_ERROR(MatchOwnOut(recipe_->result().schema(), *out_));
    }
    proposal.statement.values = input_.values();
    proposal.OfferPayload(call_, input_, [this](std::byte* payload) {
      const int64_t* offset = recipe_->layout().flat_offsets.data();
      const Leaf* const leaves = tree_.leaves().data();
      for (LeafRef ref : IndexOf(tree_).tensors) {
        PackHostTensor(TensorAt(leaves, ref), payload + *offset++);
      }
    });
    return absl::OkStatus();
  }

  absl::Status ProposeAny(Proposal& proposal) {
    TC_RETURN_IF_ERROR(ResolveOps(tree_, options_).status());
    proposal.Show(call_, input_);
    if (out_ != nullptr) proposal.statement.Expect({out_, 1});
    return absl::OkStatus();
  }

  absl::Status ReadNotices() {
    all_arrived_ = true;
    for (int rank = 0; rank < call_.size(); ++rank) {
      const Notice& notice = agreement_[rank];
      all_arrived_ &= notice.header.has(Header::kHasPayload);
      if (notice.parts[Part::kExtra].size == 0) continue;
      const auto weight =
          ByteReader(notice.parts[Part::kExtra].bytes()).Fixed<double>();
      if (!std::isfinite(weight) || weight < 0)
        return call_.Fatal(Malformed("weight"));
      if (weight == 1) continue;
      weights_.resize(call_.size(), 1);
      weights_[rank] = weight;
    }
    return absl::OkStatus();
  }

  absl::Status ReduceSame() {
    TC_RETURN_IF_ERROR(MakeResult());
    if (!IndexOf(tree_).values.empty()) TC_RETURN_IF_ERROR(ReduceSameValues());
    if (all_arrived_) {
      absl::InlinedVector<const std::byte*, 8> flats;
      for (int rank = 0; rank < call_.size(); ++rank) {
        if (agreement_[rank].header.payload_bytes !=
            recipe_->layout().flat_bytes) {
          return call_.Fatal(Malformed("payload"));
        }
        flats.push_back(agreement_[rank].payload_data);
      }
      return ReduceHere(absl::MakeSpan(flats));
    }
    std::optional<Tree> uploaded;
    if (!input_.all_on_device()) {
      TC_ASSIGN_OR_RETURN(uploaded, Upload(call_, tree_));
    }
    Exchange exchange(call_);
    AppendTensors(uploaded ? *uploaded : tree_, exchange.inputs());
    return ReduceAcrossRanks(exchange);
  }

  absl::Status ReduceSameValues() {
    std::vector<ByteReader> readers;
    std::vector<Leaf> values(call_.size());
    std::vector<const Leaf*> column;
    for (int rank = 0; rank < call_.size(); ++rank) {
      readers.emplace_back(agreement_[rank].parts[Part::kValues].bytes());
      column.push_back(&values[rank]);
    }
    for (LeafRef ref : IndexOf(tree_).values) {
      for (int rank = 0; rank < call_.size(); ++rank) {
        values[rank] = DecodeValue(ref.type.kind, readers[rank]);
      }
      TC_RETURN_IF_ERROR(SetValue(ref.index, column));
    }
    const bool whole =
        std::all_of(readers.begin(), readers.end(),
                    [](const ByteReader& in) { return in.done(); });
    return whole ? absl::OkStatus() : call_.Fatal(Malformed("value"));
  }

  absl::Status SetValue(uint32_t leaf, absl::Span<const Leaf* const> column) {
    if (std::optional<Leaf> value =
            ReduceValues(column, recipe_->op(leaf), weights_)) {
      TreeAccess::leaves(*result_)[leaf] = *std::move(value);
      return absl::OkStatus();
    }
    Difference difference = {TreeAccess::structure(*result_).PathOfLeaf(leaf),
                             {}};
    for (const Leaf* value : column) {
      difference.facts.push_back(value != nullptr ? value->ToString() : "");
    }
    return difference.AmongRanks();
  }

  // A rank's tree: viewing its slot if all payloads came there, and otherwise
  // this rank's on the device and the others' as schemas.
  absl::StatusOr<Tree> PartOf(int rank) {
    if (rank == call_.rank() && !all_arrived_) return Upload(call_, tree_);
    TC_ASSIGN_OR_RETURN(Schema part, agreement_.SchemaOf(rank));
    if (all_arrived_) {
      TC_RETURN_IF_ERROR(
          call_.Fatal(ViewPayload(part, agreement_[rank].payload())));
    }
    return part;
  }

  absl::Status ReduceUnion() {
    std::vector<Tree> parts;
    parts.reserve(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(Tree part, PartOf(rank));
      parts.push_back(std::move(part));
    }
    TC_ASSIGN_OR_RETURN(TreeUnion merged, TreeUnion::Of(parts, call_.rank()));
    TC_ASSIGN_OR_RETURN(
        union_recipe_,
        ReduceRecipe::Make(merged.schema, std::move(merged.teams), options_,
                           root_, call_.topology()));
    recipe_ = &*union_recipe_;
    // Ranks with keys of their own would each need a buffer for the whole
    // union.
    const int64_t stride =
        AlignUp(recipe_->layout().flat_bytes, kPackAlignment);
    if (all_arrived_ &&
        stride * call_.size() > call_.topology().staging_bytes) {
      all_arrived_ = false;
      TC_ASSIGN_OR_RETURN(parts[call_.rank()], PartOf(call_.rank()));
    }
    TC_RETURN_IF_ERROR(agreement_.CheckOuts({&recipe_->result().schema(), 1},
                                            OneOrNone(out_)));
    TC_RETURN_IF_ERROR(MakeResult());
    std::vector<const Leaf*> column(call_.size());
    for (LeafRef ref : IndexOf(merged.schema).values) {
      for (int rank = 0; rank < call_.size(); ++rank) {
        column[rank] = merged.alignment.At(ref.index, rank);
      }
      TC_RETURN_IF_ERROR(SetValue(ref.index, column));
    }
    if (!all_arrived_) {
      Exchange exchange(call_);
      exchange.inputs() = merged.TensorsOf(call_.rank());
      return ReduceAcrossRanks(exchange);
    }

    const ReduceLayout& layout = recipe_->layout();
    std::vector<std::byte> repacked(receives_ ? stride * call_.size() : 0);
    std::vector<const std::byte*> flats;
    for (int rank = 0; rank < call_.size() && receives_; ++rank) {
      std::byte* const flat = repacked.data() + rank * stride;
      const std::vector<const Tensor*> tensors = merged.TensorsOf(rank);
      for (size_t i = 0; i < tensors.size(); ++i) {
        if (tensors[i] != nullptr)
          PackHostTensor(*tensors[i], flat + layout.flat_offsets[i]);
      }
      flats.push_back(flat);
    }
    return ReduceHere(absl::MakeSpan(flats));
  }

  // Payloads that came in slots are reduced into a block, even with an `out`.
  absl::Status MakeResult() {
    if (receives_ && (out_ == nullptr || all_arrived_)) {
      TC_ASSIGN_OR_RETURN(block_,
                          call_.Allocate(recipe_->layout().result_bytes));
      result_ = recipe_->result().Fill(block_, call_.location());
      return absl::OkStatus();
    }
    result_ = recipe_->result().schema();
    return receives_ ? GiveMemory(call_, *result_, out_) : absl::OkStatus();
  }

  // Reduces the ranks' flat buffers, which are in host memory.
  absl::Status ReduceHere(absl::Span<const std::byte*> flats) {
    if (!receives_) return absl::OkStatus();
    TC_RETURN_IF_ERROR(ReduceFlatBuffers(call_, recipe_->layout(), flats,
                                         weights_, block_.get()));
    return out_ != nullptr ? CopyToOut(call_, *result_, *out_)
                           : absl::OkStatus();
  }

  absl::Status ReduceAcrossRanks(Exchange& exchange) {
    if (receives_) AppendTensors(*result_, exchange.outputs());
    return exchange.Run(
        recipe_->ExchangePlan(!weights_.empty(), call_.topology()), weights_);
  }

  Call& call_;
  const Tree& tree_;
  const ReduceOptions& options_;
  const std::optional<int> root_;
  const bool receives_;
  const Tree* const out_;
  Input& input_;
  Agreement agreement_;
  ReduceRecipe* recipe_ = nullptr;
  std::optional<ReduceRecipe> union_recipe_;
  Buffer block_;
  std::optional<Schema> result_;
  std::vector<double> weights_;  // Empty if all are 1.
  bool all_arrived_ = false;     // Whether every payload came in a slot.
};

}  // namespace
}  // namespace internal

using internal::Call;
using internal::Operation;
using internal::ReduceCall;

absl::StatusOr<Tree> AllReduce(Communicator& comm, const Tree& tree,
                               const ReduceOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kAllReduce, options.timeout, site, options.check},
      [&](Call& call) { return ReduceCall(call, tree, options).Run(); });
}

absl::StatusOr<Tree> Reduce(Communicator& comm, const Tree& tree,
                            const ReduceOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kReduce, options.timeout, site, options.check},
      [&](Call& call) { return ReduceCall(call, tree, options).Run(); });
}

absl::StatusOr<Prepared> PrepareAllReduce(Communicator& comm, const Tree& tree,
                                          const ReduceOptions& options,
                                          CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kAllReduce, options.timeout, site},
      [&](Call& call) { return ReduceCall(call, tree, options).Run(); });
}

absl::StatusOr<Prepared> PrepareReduce(Communicator& comm, const Tree& tree,
                                       const ReduceOptions& options,
                                       CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kReduce, options.timeout, site},
      [&](Call& call) { return ReduceCall(call, tree, options).Run(); });
}

}  // namespace treecomm
