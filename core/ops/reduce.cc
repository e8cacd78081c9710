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
#include "treecomm/core/ops/internal/reduce_values.h"
#include "treecomm/core/ops/internal/reduction_setup.h"
#include "treecomm/core/ops/internal/tree_union.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

// AllReduce and Reduce. Ranks normally have one structure, so none is sent:
// they compare fingerprints, and pack their tensors in the order of the setup.
// With Missing::kSkip they send their schemas, and reduce the union of those.
struct ReduceOperation {
  absl::Status Propose(Proposal& proposal) {
    AddSharedOptions(options, root, subtree_ops, proposal.options);
    TC_RETURN_IF_ERROR(CheckReduceOptions(options));
    TC_RETURN_IF_ERROR(call.CheckRank("root", options.root));
    if (!root && options.root != 0) {
      return absl::InvalidArgumentError("AllReduce has no root; call Reduce");
    }
    if (call.unchecked() && (options.weight || skips)) {
      return absl::InvalidArgumentError(
          "a weight, and missing keys, cannot travel with check=false");
    }
    TC_RETURN_IF_ERROR(call.ReadInput(tree));
    TC_RETURN_IF_ERROR(CheckOut(out, &tree, call.location()));
    if (options.weight) proposal.slot.extra = BytesOf(*options.weight);
    proposal.SetOuts(OneOrNone(out),
                     skips ? OutCheck::kByFingerprint : OutCheck::kDone);
    if (!skips) return ProposeSameTree(proposal);
    proposal.SendTree(call.input());
    return ResolveOps(tree, options).status();
  }

  absl::Status ProposeSameTree(Proposal& proposal) {
    proposal.RequireSameSchema(call.input());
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
      const ByteSpan sent = agreement[rank].parts[Part::kExtra].bytes();
      const double weight = sent.empty() ? 1 : ByteReader(sent).Fixed<double>();
      if (weight == 1) continue;
      if (!std::isfinite(weight) || weight < 0)
        return call.Fatal(Malformed("weight"));
      weights.resize(call.size(), 1);
      weights[rank] = weight;
    }
    work.SetWeights(weights);
    if (!receives) work.DiscardResults(/*nulls=*/1);
    return skips ? BindUnion(agreement, work) : BindSameTree(agreement, work);
  }

  absl::Status BindSameTree(const Agreement& agreement, Work& work) {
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
    TC_ASSIGN_OR_RETURN(TreeUnion merged, TreeUnion::Of(parts, call.rank()));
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
      TC_RETURN_IF_ERROR(ReduceValue(values, ref.index, result));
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
    return out != nullptr || NeedsSeveralBlocks(call, setup->result.schema());
  }

  // It has a block of its own, unless a plan can write straight to its end.
  absl::StatusOr<Tree> NewResult() {
    if (!receives || (!in_slots && EndsElsewhere()))
      return setup->result.schema();
    TC_ASSIGN_OR_RETURN(block, call.Allocate(setup->layout.result_bytes));
    return setup->result.Fill(block, call.location());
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
      TC_RETURN_IF_ERROR(ReduceValue(values, ref.index, result));
    }
    for (const ByteReader& in : readers) {
      if (!in.done()) return call.Fatal(Malformed("value"));
    }
    return absl::OkStatus();
  }

  // `values` has each rank's, or null where a rank lacks the leaf.
  absl::Status ReduceValue(absl::Span<const Leaf* const> values, uint32_t leaf,
                           Tree& result) const {
    if (std::optional<Leaf> value =
            ReduceValues(values, setup->ops[leaf], weights)) {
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
  const std::optional<int> root = call.operation() == Operation::kReduce
                                      ? std::optional(options.root)
                                      : std::nullopt;
  const bool receives = root.value_or(call.rank()) == call.rank();
  const bool skips = options.missing == Missing::kSkip;
  const Tree* const out = receives ? options.out : nullptr;
  bool in_slots = !call.unchecked();  // Whether every payload came in a slot.
  std::string subtree_ops;
  Fingerprint key;  // Of the setup, in the communicator's cache.
  const ReductionSetup* setup = nullptr;
  std::unique_ptr<ReductionSetup> union_setup;  // Not cached.
  std::vector<double> weights;                  // By rank. Empty if all are 1.
  std::vector<Tree> parts;  // Each rank's tree, for a union.
  Buffer block;
};

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::ReduceOperation;
using internal::RunCollective;

absl::StatusOr<Tree> AllReduce(Communicator& comm, const Tree& tree,
                               const ReduceOptions& options, CallSite site) {
  return RunCollective<Tree, ReduceOperation>(
      comm, SpecOf(Operation::kAllReduce, options, site), tree, options);
}

absl::StatusOr<Tree> Reduce(Communicator& comm, const Tree& tree,
                            const ReduceOptions& options, CallSite site) {
  return RunCollective<Tree, ReduceOperation>(
      comm, SpecOf(Operation::kReduce, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareAllReduce(Communicator& comm, const Tree& tree,
                                          const ReduceOptions& options,
                                          CallSite site) {
  return RunCollective<Prepared, ReduceOperation>(
      comm, SpecOf(Operation::kAllReduce, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareReduce(Communicator& comm, const Tree& tree,
                                       const ReduceOptions& options,
                                       CallSite site) {
  return RunCollective<Prepared, ReduceOperation>(
      comm, SpecOf(Operation::kReduce, options, site), tree, options);
}

}  // namespace treecomm
