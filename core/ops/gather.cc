#include "treecomm/core/ops/gather.h"

#include <utility>

#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"

namespace treecomm {
namespace internal {
namespace {

class GatherCall {
 public:
  GatherCall(Call& call, const Tree& tree, const GatherOptions& options)
      : call_(call),
        tree_(tree),
        options_(options),
        to_all_(call.operation() == Operation::kAllGather),
        receives_(to_all_ || call.rank() == options.root),
        outs_(receives_ && options.out != nullptr
                  ? absl::MakeConstSpan(*options.out)
                  : absl::Span<const Tree>()),
        input_(call.context().input),
        agreement_(call) {}

  absl::StatusOr<std::vector<Tree>> Run() {
    Proposal proposal;
    proposal.terms.Add("root", options_.root);
    proposal.verdict = Propose(proposal);
    TC_RETURN_IF_ERROR(agreement_.Reach(proposal));

    // Until the outs are checked, this rank's entry is only its input.
    std::vector<Tree> results;
    if (call_.unchecked()) {
      results.assign(outs_.begin(), outs_.end());
    } else if (receives_ || agreement_.any_out()) {
      results.reserve(call_.size());
      for (int rank = 0; rank < call_.size(); ++rank) {
        TC_ASSIGN_OR_RETURN(Schema schema, rank == call_.rank()
                                               ? absl::StatusOr<Schema>(tree_)
                                               : agreement_.SchemaOf(rank));
        results.push_back(std::move(schema));
      }
      TC_RETURN_IF_ERROR(agreement_.CheckOuts(results, outs_));
    }
    if (!receives_) {
      TC_RETURN_IF_ERROR(SendToRoot());
      return std::vector<Tree>();
    }
    TC_RETURN_IF_ERROR(Receive(results));
    return results;
  }

 private:
  absl::Status Propose(Proposal& proposal) {
    TC_RETURN_IF_ERROR(call_.CheckRank("root", options_.root));
    if (to_all_ && options_.root != 0) {
      return absl::InvalidArgumentError("AllGather has no root; call Gather");
    }
    if (call_.unchecked() && (!to_all_ || options_.out == nullptr)) {
      return absl::InvalidArgumentError(
          "check=false needs AllGather, and an out");
    }
    TC_RETURN_IF_ERROR(input_.Read(tree_, call_.input_rules()));
    if (receives_ && options_.out != nullptr) {
      TC_RETURN_IF_ERROR(CheckOnePerRank("out", outs_.size(), call_.size()));
      std::vector<const Tree*> inputs(call_.size());
      inputs[call_.rank()] = &tree_;
      TC_RETURN_IF_ERROR(CheckOuts(outs_, inputs, call_.location()));
      TC_RETURN_IF_ERROR(MatchOwnOut(tree_, outs_[call_.rank()]));
    }
    if (!call_.unchecked()) {
      proposal.Show(call_, input_);
      if (!outs_.empty()) proposal.statement.Expect(outs_);
      return absl::OkStatus();
    }
    Input other;
    for (const Tree& out : outs_) {
      TC_RETURN_IF_ERROR(other.Read(out, call_.input_rules()));
    }
    proposal.match = OutFingerprint(outs_);
    proposal.evidence = [this] {
      return DescribeLeaves(Tree::List(*options_.out), DescribeType);
    };
    return absl::OkStatus();
  }

  const Tree* OutOf(int rank) const {
    return outs_.empty() ? nullptr : &outs_[rank];
  }

  bool Arrived(int rank) const {
    return !call_.unchecked() &&
           agreement_[rank].header.has(Header::kHasPayload);
  }

  // What the root of a Gather still has to receive.
  RoundSpan RoundsToRoot() const {
    int64_t total = 0;
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (Arrived(rank) || rank == options_.root) continue;
      total += agreement_[rank].header.payload_bytes;
    }
    return RoundsFor(total, call_.topology());
  }

  absl::Status SendToRoot() {
    if (Arrived(call_.rank())) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(const Tree source, Upload(call_, tree_));
    Exchange exchange(call_);
    PlanSend(exchange.Read(source), options_.root, RoundsToRoot(),
             call_.topology(), exchange.plan());
    return exchange.Run();
  }

  absl::Status Receive(std::vector<Tree>& results) {
    bool all_arrived = true;
    for (int rank = 0; rank < call_.size(); ++rank) {
      all_arrived &= Arrived(rank);
      if (rank == call_.rank()) {
        TC_ASSIGN_OR_RETURN(results[rank],
                            Keep(call_, input_, OutOf(rank), options_.copy));
      } else if (Arrived(rank)) {
        TC_RETURN_IF_ERROR(Unpack(call_, results[rank],
                                  agreement_[rank].payload(), OutOf(rank)));
      } else {
        TC_RETURN_IF_ERROR(GiveMemory(call_, results[rank], OutOf(rank)));
      }
    }
    if (all_arrived) return absl::OkStatus();
    const RoundSpan rounds = to_all_ ? RoundSpan() : RoundsToRoot();
    Exchange exchange(call_);
    std::vector<Pieces> pieces(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (Arrived(rank)) continue;
      if (rank == call_.rank()) {
        pieces[rank] = exchange.Read(results[rank]);
        continue;
      }
      pieces[rank] = exchange.Write(results[rank]);
      if (!to_all_) {
        PlanRecv(pieces[rank], rank, rounds, call_.topology(), exchange.plan());
      }
    }
    if (to_all_)
      PlanAllGather(pieces, {}, RoundsOfAllGather(pieces, call_.topology()),
                    call_.topology(), exchange.plan());
    return exchange.Run();
  }

  Call& call_;
  const Tree& tree_;
  const GatherOptions& options_;
  const bool to_all_;
  const bool receives_;
  const absl::Span<const Tree> outs_;
  Input& input_;
  Agreement agreement_;
};

}  // namespace
}  // namespace internal

using internal::Call;
using internal::GatherCall;
using internal::Operation;

absl::StatusOr<std::vector<Tree>> AllGather(Communicator& comm,
                                            const Tree& tree,
                                            const GatherOptions& options,
                                            CallSite site) {
  return internal::RunCall(
      comm, {Operation::kAllGather, options.timeout, site, options.check},
      [&](Call& call) { return GatherCall(call, tree, options).Run(); });
}

absl::StatusOr<std::vector<Tree>> Gather(Communicator& comm, const Tree& tree,
                                         const GatherOptions& options,
                                         CallSite site) {
  return internal::RunCall(
      comm, {Operation::kGather, options.timeout, site, options.check},
      [&](Call& call) { return GatherCall(call, tree, options).Run(); });
}

absl::StatusOr<Prepared> PrepareAllGather(Communicator& comm, const Tree& tree,
                                          const GatherOptions& options,
                                          CallSite site) {
  return internal::PrepareCall(
      comm, {Operation::kAllGather, options.timeout, site},
      [&](Call& call) { return GatherCall(call, tree, options).Run(); });
}

absl::StatusOr<Prepared> PrepareGather(Communicator& comm, const Tree& tree,
                                       const GatherOptions& options,
                                       CallSite site) {
  return internal::PrepareCall(
      comm, {Operation::kGather, options.timeout, site},
      [&](Call& call) { return GatherCall(call, tree, options).Run(); });
}

}  // namespace treecomm
