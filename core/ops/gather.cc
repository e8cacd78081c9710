#include "treecomm/core/ops/gather.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

// AllGather and Gather.
struct GatherOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("root", options.root);
    TC_RETURN_IF_ERROR(call.CheckRank("root", options.root));
    if (to_all && options.root != 0) {
      return absl::InvalidArgumentError("AllGather has no root; call Gather");
    }
    if (call.unchecked() && (!to_all || options.out == nullptr)) {
      return absl::InvalidArgumentError(
          "check=false needs AllGather, and an out");
    }
    TC_RETURN_IF_ERROR(call.ReadInput(tree));
    if (receives && options.out != nullptr) {
      const std::vector<Tree>& outs = *options.out;
      TC_RETURN_IF_ERROR(CheckOnePerRank("out", outs.size(), call.size()));
      std::vector<const Tree*> inputs(call.size());
      inputs[call.rank()] = &tree;
      TC_RETURN_IF_ERROR(CheckOuts(outs, inputs, call.location()));
      TC_RETURN_IF_ERROR(MatchOwnOut(tree, &outs[call.rank()]));
      proposal.SetOuts(
          outs, call.unchecked() ? OutCheck::kDone : OutCheck::kByFingerprint);
    }
    if (!call.unchecked()) {
      proposal.SendTree(call.input());
      return absl::OkStatus();
    }
    // No schema travels, so the outs stand for the other ranks' trees.
    EncodedTree other;
    for (const Tree& out : proposal.outs) {
      TC_RETURN_IF_ERROR(other.Read(out, {call.location(), false, true}));
    }
    proposal.match = OutFingerprint(proposal.outs);
    proposal.describe = [this] {
      return DescribeLeaves(Tree::List(*options.out), DescribeType);
    };
    return absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    if (!receives) return BindSender(agreement, work);
    work.results().reserve(call.size());
    std::vector<Pieces> pieces;  // Of the trees that did not come in slots.
    for (int rank = 0; rank < call.size(); ++rank) {
      const bool mine = rank == call.rank();
      if (mine) {
        TC_RETURN_IF_ERROR(AddInputAsResult(call, options.copy));
      } else if (call.unchecked()) {
        work.AddResult((*options.out)[rank]);
      } else {
        TC_RETURN_IF_ERROR(AddReceivedResult(call, agreement[rank]));
      }
      if (agreement.HasPayload(rank)) continue;
      pieces.resize(call.size());
      const Tree& result = work.results().back();
      pieces[rank] = mine ? work.Read(result) : work.Write(result);
    }
    if (pieces.empty()) return absl::OkStatus();
    if (to_all) return PlanToAll(agreement, pieces, work);
    const RoundSpan rounds = RoundsToRoot(agreement);
    for (int rank = 0; rank < call.size(); ++rank) {
      if (rank == call.rank()) continue;
      PlanRecv(pieces[rank], rank, rounds, call.topology(), work.plan());
    }
    return absl::OkStatus();
  }

  absl::Status PlanToAll(const Agreement& agreement,
                         absl::Span<const Pieces> pieces, Work& work) {
    const Topology& topology = call.topology();
    InPlace in_place = call.uncut() ? InPlace::kLarge : InPlace::kNothing;
    const bool allocates = call.uncut() && !agreement.any_out();
    const std::vector<Tree>& results = work.results();
    if (allocates && std::ranges::none_of(results, [&](const Tree& result) {
          return NeedsSeveralBlocks(call, result);
        })) {
      in_place = InPlace::kAll;
    }
    Pieces joined;
    if (allocates && FitSideBySide(pieces, results)) {
      TC_ASSIGN_OR_RETURN(joined, work.AllocateSideBySide(call, pieces));
    }
    PlanAllGather(pieces, joined, RoundsOfAllGather(pieces, topology, in_place),
                  topology, work.plan());
    return absl::OkStatus();
  }

  // Whether one all-gather can fill each large tensor, and leave all aligned.
  bool FitSideBySide(absl::Span<const Pieces> pieces,
                     absl::Span<const Tree> results) const {
    const TransportTraits& traits = call.topology().traits;
    const auto is_aligned = [&](const Piece& piece) {
      return piece.bytes < traits.direct_bytes ||
             piece.bytes % kPackAlignment == 0;
    };
    const auto has_same_dtypes = [&](const Tree& result) {
      return IndexOf(result).out_fingerprint ==
             IndexOf(results[0]).out_fingerprint;
    };
    return traits.has_all_gather && call.size() > 1 && HaveEqualSizes(pieces) &&
           std::ranges::all_of(pieces[0], is_aligned) &&
           std::ranges::all_of(results, has_same_dtypes);
  }

  // For the ranks of a Gather other than its root.
  absl::Status BindSender(const Agreement& agreement, Work& work) {
    work.DiscardResults();
    for (int rank = 0; rank < call.size() && agreement.any_out(); ++rank) {
      TC_ASSIGN_OR_RETURN(Schema schema, agreement.SchemaOf(rank));
      work.AddResult(std::move(schema));
    }
    if (agreement.HasPayload(call.rank())) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(const Tree* source, work.OnDevice(call, tree));
    PlanSend(work.Read(*source), options.root, RoundsToRoot(agreement),
             call.topology(), work.plan());
    return absl::OkStatus();
  }

  RoundSpan RoundsToRoot(const Agreement& agreement) const {
    int64_t total = 0;
    for (int rank = 0; rank < call.size(); ++rank) {
      if (agreement.HasPayload(rank) || rank == options.root) continue;
      total += agreement[rank].header.payload_bytes;
    }
    return RoundsFor(total, call.topology(), call.uncut());
  }

  Call& call;
  const Tree& tree;
  const GatherOptions& options;
  const bool to_all = call.operation() == Operation::kAllGather;
  const bool receives = to_all || call.rank() == options.root;
};

}  // namespace
}  // namespace internal

using internal::GatherOperation;
using internal::Operation;
using internal::RunCollective;

absl::StatusOr<std::vector<Tree>> AllGather(Communicator& comm,
                                            const Tree& tree,
                                            const GatherOptions& options,
                                            CallSite site) {
  return RunCollective<std::vector<Tree>, GatherOperation>(
      comm, SpecOf(Operation::kAllGather, options, site), tree, options);
}

absl::StatusOr<std::vector<Tree>> Gather(Communicator& comm, const Tree& tree,
                                         const GatherOptions& options,
                                         CallSite site) {
  return RunCollective<std::vector<Tree>, GatherOperation>(
      comm, SpecOf(Operation::kGather, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareAllGather(Communicator& comm, const Tree& tree,
                                          const GatherOptions& options,
                                          CallSite site) {
  return RunCollective<Prepared, GatherOperation>(
      comm, SpecOf(Operation::kAllGather, options, site), tree, options);
}

absl::StatusOr<Prepared> PrepareGather(Communicator& comm, const Tree& tree,
                                       const GatherOptions& options,
                                       CallSite site) {
  return RunCollective<Prepared, GatherOperation>(
      comm, SpecOf(Operation::kGather, options, site), tree, options);
}

}  // namespace treecomm
