#include "treecomm/core/ops/sequence.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/redistributor.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

struct PlannedParts {
  int64_t Footprint() const {
    constexpr int64_t kBytesPerRank = 100;
    return redistribution.Footprint() + split.ranks() * kBytesPerRank;
  }

  SequenceSplit split;
  Redistribution redistribution;
};

void AddSharedOptions(const DispatchOptions& options, SharedOptions& shared) {
  shared.Add("root", options.root);
  shared.Add("dim", options.split ? options.split->dim() : options.dim);
  shared.Add("the split",
             options.split ? std::string_view(options.split->ToString())
             : options.order == SequenceOrder::kZigzag ? "zigzag"
                                                       : "balanced");
}

absl::Status CheckOptions(const DispatchOptions& options, int ranks) {
  if (options.split) return CheckSplit(*options.split, ranks);
  if (options.order <= SequenceOrder::kZigzag) return absl::OkStatus();
  return absl::InvalidArgumentError("order is none of its enum's values");
}

// From the whole on the ranks of `holders`, to each rank's part.
absl::StatusOr<PlannedParts> PlanParts(const Tree& whole, const Mesh& holders,
                                       const DispatchOptions& options,
                                       const Topology& topology) {
  std::string whose = "the split has";
  int64_t length = 0;
  if (!options.split && !IndexOf(whole).tensors.empty()) {
    const LeafRef first = IndexOf(whole).tensors[0];
    const Tensor& tensor = TensorAt(whole, first);
    const absl::StatusOr<int> dim = ResolveDim(options.dim, tensor.ndim());
    length = dim.ok() ? tensor.shape()[*dim] : 0;
    whose = absl::StrCat(NameOfLeaf(whole, first.index), " has");
  }
  SequenceSplit split =
      options.split ? *options.split
      : options.order == SequenceOrder::kZigzag
          ? SequenceSplit::Zigzag(length, topology.size, options.dim)
          : SequenceSplit::Balanced(length, topology.size, options.dim);
  TC_RETURN_IF_ERROR(split.status());

  const Mesh line({topology.size});
  const Layout held = Layout::Replicated(holders);
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = whole.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    TC_ASSIGN_OR_RETURN(const int dim, CheckLength(*tensor, split.dim(),
                                                   split.length(), whose));
    TC_ASSIGN_OR_RETURN(const Sharding* src, pool.Get(held, tensor->shape()));
    return BoxTask{tensor->dtype(), src,
                   pool.Get(split, line, tensor->shape(), dim)};
  };
  TC_ASSIGN_OR_RETURN(Redistribution planned,
                      Redistribution::Make(whole, task_of, topology));
  return PlannedParts{std::move(split), std::move(planned)};
}

struct DispatchOperation {
  absl::Status Propose(Proposal& proposal) {
    AddSharedOptions(options, proposal.options);
    if (options.root != 0) {
      return absl::InvalidArgumentError("Dispatch has no root; call Scatter");
    }
    TC_RETURN_IF_ERROR(CheckOptions(options, call.size()));
    TC_RETURN_IF_ERROR(redistributor.ReadOwnTree());
    redistributor.RequireSameTensors(proposal);
    TC_ASSIGN_OR_RETURN(PlannedParts * planned,
                        call.Cached<PlannedParts>(
                            redistributor.KeyOfOwnTree(proposal.options), [&] {
                              return PlanParts(tree, Mesh({call.size()}),
                                               options, call.topology());
                            }));
    split = planned->split;
    return redistributor.SetPlanned(&planned->redistribution, proposal);
  }
  absl::Status Bind(const Agreement&, Work&) { return redistributor.Bind(); }

  Call& call;
  const Tree& tree;
  const DispatchOptions& options;
  std::optional<SequenceSplit>& split;
  Redistributor redistributor{call, tree, {options.out, options.copy}};
};

struct ScatterOperation {
  absl::Status Propose(Proposal& proposal) {
    AddSharedOptions(options, proposal.options);
    if (!options.check && !call.prepares()) {
      return absl::InvalidArgumentError(
          "Scatter cannot skip the check, which tells the other ranks what "
          "they get");
    }
    TC_RETURN_IF_ERROR(CheckOptions(options, call.size()));
    TC_RETURN_IF_ERROR(
        redistributor.SendSchemaFromRoot(options.root, proposal));
    if (call.rank() != options.root) return absl::OkStatus();
    // The root plans now, so that all ranks get an error in its tree.
    return PlanFor(tree, redistributor.KeyOfOwnTree(proposal.options));
  }

  absl::Status Bind(const Agreement& agreement, Work&) {
    if (call.rank() != options.root) {
      TC_ASSIGN_OR_RETURN(received, agreement.SchemaOf(options.root));
      TC_RETURN_IF_ERROR(call.Fatal(PlanFor(
          *received, redistributor.KeyOfSentTree(agreement, options.root))));
    }
    split = planned->split;
    return redistributor.Bind(planned->redistribution,
                              received ? *received : tree);
  }

  absl::Status PlanFor(const Tree& whole, const Fingerprint& key) {
    TC_ASSIGN_OR_RETURN(planned, call.Cached<PlannedParts>(key, [&] {
      return PlanParts(whole, Mesh({1}, {options.root}), options,
                       call.topology());
    }));
    return absl::OkStatus();
  }

  Call& call;
  const Tree& tree;
  const DispatchOptions& options;
  std::optional<SequenceSplit>& split;
  Redistributor redistributor{call, tree, {options.out, options.copy}};
  std::optional<Schema> received;
  const PlannedParts* planned = nullptr;
};

template <typename Collective>
absl::StatusOr<Dispatched> RunForParts(Communicator& comm, const CallSpec& spec,
                                       const Tree& tree,
                                       const DispatchOptions& options) {
  std::optional<SequenceSplit> split;
  TC_ASSIGN_OR_RETURN(Tree local, RunCollective<Tree, Collective>(
                                      comm, spec, tree, options, split));
  return Dispatched{std::move(local), *std::move(split)};
}

absl::StatusOr<Redistribution> PlanWhole(const Tree& part,
                                         const SequenceSplit& split,
                                         const Topology& topology) {
  const Mesh line({topology.size});
  const Layout everywhere = Layout::Replicated(line);
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = part.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    TC_ASSIGN_OR_RETURN(
        const int dim,
        CheckLength(*tensor, split.dim(), split.sizes()[topology.rank],
                    "the split gives this rank"));
    TC_ASSIGN_OR_RETURN(const Dims shape,
                        Resized(*tensor, dim, split.length()));
    TC_ASSIGN_OR_RETURN(const Sharding* dst, pool.Get(everywhere, shape));
    return BoxTask{tensor->dtype(), pool.Get(split, line, shape, dim), dst};
  };
  return Redistribution::Make(part, task_of, topology);
}

struct UndispatchOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("the split", split.ToString());
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(redistributor.ReadOwnTree());
    redistributor.RequireSameTensors(proposal, split.dim());
    return redistributor.SetPlanned(
        call.Cached<Redistribution>(
            redistributor.KeyOfOwnTree(proposal.options),
            [&] { return PlanWhole(tree, split, call.topology()); }),
        proposal);
  }
  absl::Status Bind(const Agreement&, Work&) { return redistributor.Bind(); }

  Call& call;
  const Tree& tree;
  const SequenceSplit& split;
  const UndispatchOptions& options;
  Redistributor redistributor{call, tree, {options.out, options.copy}};
};

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunCollective;
using internal::ScatterOperation;
using internal::UndispatchOperation;

absl::StatusOr<Dispatched> Dispatch(Communicator& comm, const Tree& tree,
                                    const DispatchOptions& options,
                                    CallSite site) {
  return internal::RunForParts<internal::DispatchOperation>(
      comm, SpecOf(Operation::kDispatch, options, site), tree, options);
}

absl::StatusOr<Dispatched> Scatter(Communicator& comm, const Tree& tree,
                                   const DispatchOptions& options,
                                   CallSite site) {
  return internal::RunForParts<ScatterOperation>(
      comm, {Operation::kScatter, options.timeout, site}, tree, options);
}

absl::StatusOr<Prepared> PrepareScatter(Communicator& comm, const Tree& tree,
                                        const DispatchOptions& options,
                                        CallSite site) {
  std::optional<SequenceSplit> split;
  return RunCollective<Prepared, ScatterOperation>(
      comm, SpecOf(Operation::kScatter, options, site), tree, options, split);
}

absl::StatusOr<Tree> Undispatch(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const UndispatchOptions& options,
                                CallSite site) {
  return RunCollective<Tree, UndispatchOperation>(
      comm, SpecOf(Operation::kUndispatch, options, site), tree, split,
      options);
}

absl::StatusOr<Prepared> PrepareUndispatch(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const UndispatchOptions& options,
                                           CallSite site) {
  return RunCollective<Prepared, UndispatchOperation>(
      comm, SpecOf(Operation::kUndispatch, options, site), tree, split,
      options);
}

}  // namespace treecomm
