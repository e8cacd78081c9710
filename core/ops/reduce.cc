#include "treecomm/core/ops/reduce.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/ops/internal/promotion.h"
#include "treecomm/core/ops/internal/reduce_values.h"
#include "treecomm/core/ops/internal/reduction_setup.h"
#include "treecomm/core/ops/internal/tree_union.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

Absence AbsenceOf(const ReduceOptions& options) {
  return options.missing == Missing::kSkip ? Absence::kKeys : Absence::kNone;
}

// AllReduce and Reduce. Ranks normally have one structure, so none is sent:
// they compare fingerprints, and pack their tensors in the order of the setup.
// With Missing::kSkip, or weights for subtrees, they send their schemas, and
// reduce the union of those.
struct ReduceOperation {
  absl::Status Propose(Proposal& proposal) {
    AddSharedOptions(options, root, subtree_ops, proposal.options);
    TC_RETURN_IF_ERROR(CheckReduceOptions(options));
    TC_RETURN_IF_ERROR(call.CheckRank("root", options.root));
    if (!root && options.root != 0) {
      return absl::InvalidArgumentError("AllReduce has no root; call Reduce");
    }
    if (call.unchecked() && (options.weight || sends_schema)) {
      return absl::InvalidArgumentError(
          "a weight, and missing keys, cannot travel with check=false");
    }
    TC_RETURN_IF_ERROR(call.ReadInput(tree));
    TC_RETURN_IF_ERROR(CheckOut(out, &tree, call.location()));
    if (options.weight) proposal.slot.extra = BytesOf(*options.weight);
    proposal.SetOuts(OneOrNone(out),
                     sends_schema ? OutCheck::kByFingerprint : OutCheck::kDone);
    if (!sends_schema) return ProposeSameTree(proposal);
    proposal.SendTree(call.input());
    if (!options.subtree_weights.empty()) {
      TC_ASSIGN_OR_RETURN(own_weights, ResolveWeights(tree, options));
      proposal.slot.extra = {
          reinterpret_cast<const std::byte*>(own_weights.data()),
          own_weights.size() * sizeof(double)};
    }
    return ResolveOps(tree, options).status();
  }

  absl::Status ProposeSameTree(Proposal& proposal) {
    proposal.RequireSameSchema(call.input());
    proposal.unlike_schemas = &unlike_schemas;
    key = Combine(IndexOf(tree).fingerprint, proposal.match,
                  proposal.options.Hash());
    TC_ASSIGN_OR_RETURN(setup, call.Cached<ReductionSetup>(key, [&] {
      return ReductionSetup::Make(tree, Contributors::All(tree, call.size()),
                                  options, call.topology());
    }));
    proposal.slot.values = call.input().values();
    proposal.slot.header.payload_bytes = call.input().payload_bytes();
    proposal.slot.offers_payload = call.input().all_on_host();
    proposal.pack = [this](std::byte* payload) {
      const int64_t* offset = setup->layout.flat_offsets.data();
      const Leaf* const leaves = tree.leaves().data();
      for (LeafRef ref : IndexOf(tree).tensors) {
        const Tensor& tensor = TensorAt(leaves, ref);
        // Most leaves that fit a slot are f32 scalars.
        if (tensor.num_bytes() == 4 && tensor.is_contiguous()) [[likely]] {
          std::memcpy(payload + *offset++, tensor.data(), 4);
        } else {
          PackHostTensor(tensor, payload + *offset++);
        }
      }
    };
    return out != nullptr ? MatchOwnOut(setup->result.schema(), out)
                          : absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    for (int rank = 0; rank < call.size() && !call.unchecked(); ++rank) {
      in_slots &= agreement.HasPayload(rank);
    }
    if (!receives) work.DiscardResults(/*nulls=*/1);
    return sends_schema ? BindUnion(agreement, work)
                        : BindSameTree(agreement, work);
  }

  // What each rank gave. Empty if all are 1.
  absl::StatusOr<std::vector<LeafWeights>> ReadWeights(
      const Agreement& agreement) const {
    std::vector<LeafWeights> all;
    if (agreement.any_extra()) all.reserve(call.size());
    bool all_one = true;
    for (int rank = 0; rank < call.size() && agreement.any_extra(); ++rank) {
      ByteReader in(agreement[rank].parts[Part::kExtra].bytes());
      LeafWeights& given = all.emplace_back();
      while (in.remaining() >= sizeof(double)) {
        const double weight = given.emplace_back(in.Fixed<double>());
        if (!std::isfinite(weight) || weight < 0)
          return call.Fatal(Malformed("weight"));
        all_one &= weight == 1;
      }
      if (given.empty()) given.push_back(1);
      if (given.size() > 1 &&
          (!sends_schema || given.size() != parts[rank].leaves().size())) {
        return call.Fatal(Malformed("weight"));
      }
    }
    if (all_one) all.clear();
    return all;
  }

  absl::Status BindSameTree(const Agreement& agreement, Work& work) {
    if (agreement.any_extra()) {
      TC_ASSIGN_OR_RETURN(const std::vector<LeafWeights> given,
                          ReadWeights(agreement));
      weights.reserve(given.size());
      for (const LeafWeights& one : given) weights.push_back(one[0]);
      work.SetWeights(weights);
    }
    TC_ASSIGN_OR_RETURN(Tree result, NewResult());
    if (!IndexOf(tree).values.empty()) {
      TC_RETURN_IF_ERROR(ReduceSentValues(agreement, result));
    }
    if (in_slots) {
      absl::InlinedVector<const std::byte*, 8> payloads;
      for (int rank = 0; rank < call.size(); ++rank) {
        if (agreement[rank].header.payload_bytes != setup->layout.flat_bytes) {
          return call.Fatal(Malformed("payload"));
        }
        payloads.push_back(agreement[rank].payload_data);
      }
      return ReducePayloads(absl::MakeSpan(payloads), std::move(result), work);
    }
    TC_ASSIGN_OR_RETURN(const Tree* source, work.OnDevice(call, tree));
    AppendTensors(*source, work.inputs());
    AddResultOfPlan(std::move(result), work);
    key.low ^= (weights.empty() ? 0 : 1) | (call.uncut() ? 2 : 0);
    TC_ASSIGN_OR_RETURN(const Plan* plan,
                        call.Cached<Plan>(key, [&] { return MakePlan(); }));
    work.AddCachedPlan(*plan);
    return absl::OkStatus();
  }

  absl::Status BindUnion(const Agreement& agreement, Work& work) {
    parts.reserve(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(
          Tree part, in_slots ? Unpack(call, agreement[rank], /*copy=*/false)
                              : agreement.SchemaOf(rank));
      parts.push_back(std::move(part));
    }
    TC_ASSIGN_OR_RETURN(const std::vector<LeafWeights> given,
                        ReadWeights(agreement));
    absl::StatusOr<TreeUnion> joined =
        TreeUnion::Of(parts, call.rank(), AbsenceOf(options), given);
    if (!joined.ok()) {
      for (const Tree& part : parts) unlike_schemas.push_back(SchemaOf(part));
      return joined.status();
    }
    TreeUnion& merged = *joined;
    weights = std::move(merged.weights_of_sets);
    work.SetWeights(weights);
    TC_ASSIGN_OR_RETURN(
        ReductionSetup made,
        ReductionSetup::Make(merged.schema, std::move(merged.contributors),
                             options, call.topology()));
    union_setup = std::make_unique<ReductionSetup>(std::move(made));
    setup = union_setup.get();
    // To be reduced here, each payload is spread over a buffer for the union.
    const int64_t stride = AlignUp(setup->layout.flat_bytes, kPackAlignment);
    in_slots &= stride * call.size() <= call.topology().staging_bytes;

    TC_ASSIGN_OR_RETURN(Tree result, NewResult());
    std::vector<const Leaf*> values(call.size());
    for (LeafRef ref : IndexOf(merged.schema).values) {
      for (int rank = 0; rank < call.size(); ++rank) {
        values[rank] = merged.alignment.At(ref.index, rank);
      }
      TC_RETURN_IF_ERROR(ReduceValue(values, merged.WeightsAt(ref.index, given),
                                     ref.index, result));
    }
    if (!in_slots) {
      TC_ASSIGN_OR_RETURN(const Tree* source, work.OnDevice(call, tree));
      parts[call.rank()] = *source;
      work.inputs() = merged.TensorsOf(call.rank());
      AddResultOfPlan(std::move(result), work);
      work.plan() = MakePlan();
      return absl::OkStatus();
    }
    std::vector<std::byte> buffers(receives ? stride * call.size() : 0);
    std::vector<const std::byte*> payloads;
    for (int rank = 0; rank < call.size() && receives; ++rank) {
      std::byte* const buffer = buffers.data() + rank * stride;
      const int64_t* offset = setup->layout.flat_offsets.data();
      for (const Tensor* tensor : merged.TensorsOf(rank)) {
        if (tensor != nullptr) PackHostTensor(*tensor, buffer + *offset);
        ++offset;
      }
      payloads.push_back(buffer);
    }
    return ReducePayloads(absl::MakeSpan(payloads), std::move(result), work);
  }

  // Whether the result's memory is an `out`, or blocks that the work allocates.
  bool EndsElsewhere() const {
    const ReduceLayout& layout = setup->layout;
    const bool is_small_but_widens =
        layout.flat_bytes <= kSmallReductionBytes &&
        layout.result_bytes > BlockCutter::kMostWithScalar;
    return out != nullptr || is_small_but_widens ||
           NeedsSeveralBlocks(call, setup->result.schema());
  }

  // It has memory of its own, unless a plan can write straight to its end.
  absl::StatusOr<Tree> NewResult() {
    if (!receives || (!in_slots && EndsElsewhere()))
      return setup->result.schema();
    if (!in_slots && !setup->layout.block_starts.empty())
      return NewResultInBlocks();
    TC_ASSIGN_OR_RETURN(block, call.Allocate(setup->layout.result_bytes));
    return setup->result.Fill(block, call.location());
  }

  absl::StatusOr<Tree> NewResultInBlocks() const {
    const std::vector<int64_t>& starts = setup->layout.block_starts;
    std::vector<Buffer> blocks;
    for (size_t i = 0; i <= starts.size(); ++i) {
      const int64_t end =
          i < starts.size() ? starts[i] : setup->layout.result_bytes;
      TC_ASSIGN_OR_RETURN(blocks.emplace_back(),
                          call.Allocate(end - (i > 0 ? starts[i - 1] : 0)));
    }
    return setup->result.Fill(blocks, starts, call.location());
  }

  void AddResultOfPlan(Tree result, Work& work) const {
    const Tree& added = EndsElsewhere()
                            ? work.AddResult(std::move(result))
                            : work.AddAllocatedResult(std::move(result));
    if (receives) AppendTensors(added, work.outputs());
  }

  Plan MakePlan() const {
    return PlanReduction(
        setup->layout,
        {root, options.summation, !weights.empty(), call.uncut()},
        call.topology());
  }

  absl::Status ReducePayloads(absl::Span<const std::byte*> payloads,
                              Tree result, Work& work) const {
    work.AddAllocatedResult(std::move(result), receives && EndsElsewhere());
    if (!receives) return absl::OkStatus();
    return call.state().payload_reducer.Run(call, setup->layout, payloads,
                                            weights, block.get());
  }

  // Reduces the plain values of trees that all have this rank's structure.
  absl::Status ReduceSentValues(const Agreement& agreement,
                                Tree& result) const {
    std::vector<ByteReader> readers;
    std::vector<Leaf> decoded(call.size());
    std::vector<const Leaf*> values;
    for (int rank = 0; rank < call.size(); ++rank) {
      readers.emplace_back(agreement[rank].parts[Part::kValues].bytes());
      values.push_back(&decoded[rank]);
    }
    for (LeafRef ref : IndexOf(tree).values) {
      for (int rank = 0; rank < call.size(); ++rank) {
        decoded[rank] = DecodeValue(ref.type.kind, readers[rank]);
      }
      TC_RETURN_IF_ERROR(ReduceValue(values, weights, ref.index, result));
    }
    for (const ByteReader& in : readers) {
      if (!in.done()) return call.Fatal(Malformed("value"));
    }
    return absl::OkStatus();
  }

  // `values` has each rank's, or null where a rank lacks the leaf.
  absl::Status ReduceValue(absl::Span<const Leaf* const> values,
                           absl::Span<const double> by_rank, uint32_t leaf,
                           Tree& result) const {
    if (std::optional<Leaf> value =
            ReduceValues(values, setup->ops[leaf], by_rank)) {
      TreeAccess::leaves(result)[leaf] = *std::move(value);
      return absl::OkStatus();
    }
    Difference difference = {TreeAccess::structure(result).PathOfLeaf(leaf),
                             {}};
    for (const Leaf* value : values) {
      difference.facts.push_back(value != nullptr ? value->ToString() : "");
    }
    return difference.AmongRanks();
  }

  Call& call;
  const Tree& tree;
  const ReduceOptions& options;
  std::vector<Schema>& unlike_schemas;  // Set if the ranks' trees differ.
  const std::optional<int> root = call.operation() == Operation::kReduce
                                      ? std::optional(options.root)
                                      : std::nullopt;
  const bool receives = root.value_or(call.rank()) == call.rank();
  const bool sends_schema =
      options.missing == Missing::kSkip || !options.subtree_weights.empty();
  const Tree* const out = receives ? options.out : nullptr;
  bool in_slots = !call.unchecked();  // Whether every payload came in a slot.
  std::string subtree_ops;
  Fingerprint key;  // Of the setup, in the communicator's cache.
  const ReductionSetup* setup = nullptr;
  std::unique_ptr<ReductionSetup> union_setup;  // Not cached.
  std::vector<double> weights;      // By team, then rank. Empty if all are 1.
  std::vector<double> own_weights;  // By leaf, if subtrees have some.
  std::vector<Tree> parts;          // Each rank's tree, for a union.
  Buffer block;
};

// If the ranks differ in the types of numbers, they promote those and agree
// again.
template <typename Result>
absl::StatusOr<Result> RunReduction(Communicator& comm, const CallSpec& spec,
                                    const Tree& tree,
                                    const ReduceOptions& options) {
  return RunForResult<Result>(comm, spec, [&](Call& call) {
    std::vector<Schema> unlike;
    absl::Status status = Drive<ReduceOperation>(call, tree, options, unlike);
    // Ranks whose 0-d tensors differ only in their tags send one schema between
    // them, which may hide a tensor until the second time.
    std::optional<Tree> promoted;
    for (int i = 0; i < 2 && !unlike.empty() && !call.unchecked(); ++i) {
      call.work().Clear();
      promoted = PromoteNumbers(promoted ? *promoted : tree,
                                std::exchange(unlike, {}), AbsenceOf(options));
      if (!promoted) break;
      status = Drive<ReduceOperation>(call, *promoted, options, unlike);
    }
    return status;
  });
}

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunReduction;

absl::StatusOr<Tree> AllReduce(Communicator& comm, const Tree& tree,
                               const ReduceOptions& options, CallSite site) {
  return RunReduction<Tree>(comm, SpecOf(Operation::kAllReduce, options, site),
                            tree, options);
}

absl::StatusOr<Tree> Reduce(Communicator& comm, const Tree& tree,
                            const ReduceOptions& options, CallSite site) {
  return RunReduction<Tree>(comm, SpecOf(Operation::kReduce, options, site),
                            tree, options);
}

absl::StatusOr<Prepared> PrepareAllReduce(Communicator& comm, const Tree& tree,
                                          const ReduceOptions& options,
                                          CallSite site) {
  return RunReduction<Prepared>(
      comm, SpecOf(Operation::kAllReduce, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareReduce(Communicator& comm, const Tree& tree,
                                       const ReduceOptions& options,
                                       CallSite site) {
  return RunReduction<Prepared>(comm, SpecOf(Operation::kReduce, options, site),
                                tree, options);
}

}  // namespace treecomm
