// Dispatch and Scatter of sequence.h. undispatch.cc joins their parts again.

#include "treecomm/core/ops/sequence.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/redistributor.h"
#include "treecomm/core/ops/internal/row_lists.h"
#include "treecomm/core/ops/internal/sequence_dims.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

struct PlannedParts {
  int64_t Footprint() const {
    constexpr int64_t kBytesPerRank = 100;
    return redistribution.Footprint() +
           split.ranks() * (kBytesPerRank + std::ssize(split.RangesOf(0)) *
                                                int64_t{sizeof(Interval)});
  }

  SequenceSplit split;
  Redistribution redistribution;
};

// By SequenceOrder.
constexpr std::string_view kOrderNames[] = {"balanced", "zigzag",
                                            "interleaved"};

// What stands for a dispatch's options in the agreement.
class SharedDispatchOptions {
 public:
  explicit SharedDispatchOptions(const DispatchOptions& options)
      : options_(options) {}

  // Checks them too.
  absl::Status AddTo(SharedOptions& shared, int ranks) {
    const std::optional<SequenceSplit>& split = options_.split;
    if (!split && options_.order > SequenceOrder::kInterleaved) {
      return absl::InvalidArgumentError("order is none of its enum's values");
    }
    if (split && !options_.documents.empty()) {
      return absl::InvalidArgumentError(
          "documents cannot be combined with a split, or with sizes");
    }
    dims_ = SequenceDims::Describe(options_.subtree_dims);
    if (!options_.documents.empty()) {
      documents_ = ShapeToString(options_.documents);
    }
    shared.Add("root", options_.root);
    shared.Add("dim", split ? split->dim() : options_.dim);
    shared.Add("the dims of subtrees", dims_);
    shared.Add("documents", documents_);
    shared.Add("the split",
               split ? std::string_view(split->ToString())
                     : kOrderNames[static_cast<int>(options_.order)]);
    TC_RETURN_IF_ERROR(AddListsOption(options_.lists, options_.out, shared));
    return split ? CheckSplit(*split, ranks) : absl::OkStatus();
  }

 private:
  const DispatchOptions& options_;
  std::string dims_;
  std::string documents_ = "none";
};

absl::StatusOr<SequenceDims> DimsOf(const Tree& tree,
                                    const DispatchOptions& options) {
  return SequenceDims::Of(tree,
                          options.split ? options.split->dim() : options.dim,
                          options.subtree_dims, options.lists);
}

// Unless the options give its length, that is the one of the first tensor that
// is split, or else of the first list of rows. `whose` gets where it is from.
absl::StatusOr<SequenceSplit> FindSplit(const Tree& whole,
                                        const DispatchOptions& options,
                                        int ranks, std::string& whose) {
  const bool has_rows = options.lists == Lists::kRows;
  const Tree outside = has_rows ? FoldLists(whole) : Tree();
  const Tree& tree = has_rows ? outside : whole;
  TC_ASSIGN_OR_RETURN(const SequenceDims dims, DimsOf(tree, options));
  int dim = options.split ? options.split->dim() : options.dim;
  std::optional<int64_t> length;
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Tensor& tensor = TensorAt(tree, ref);
    const std::optional<int> own =
        dims.At(ref.index, tensor).value_or(std::nullopt);
    if (!own) continue;
    dim = *own;
    whose = NameOfLeaf(tree, ref.index);
    const absl::StatusOr<int> resolved = ResolveDim(dim, tensor.ndim());
    length = resolved.ok() ? tensor.shape()[*resolved] : 0;
    break;
  }
  if (!length && has_rows) {
    length = std::max<int64_t>(FirstListLength(whole, whose), 0);
  }
  if (options.split) {
    whose = "the split";
    return options.split->Along(dim);
  }
  std::vector<int64_t> bounds = {0, length.value_or(0)};
  if (!options.documents.empty()) {
    whose = "`documents`";
    bounds = options.documents;
  }
  SequenceSplit split =
      SequenceSplit::OfDocuments(bounds, options.order, ranks, dim);
  TC_RETURN_IF_ERROR(split.status());
  return split;
}

// From the whole on the ranks of `holders`, to each rank's part. A list of rows
// keeps all its entries, but only its owner gets the tensors of one.
absl::StatusOr<PlannedParts> PlanParts(const Tree& whole, const Mesh& holders,
                                       const DispatchOptions& options,
                                       const Topology& topology) {
  std::string whose = "the split";
  TC_ASSIGN_OR_RETURN(SequenceSplit split,
                      FindSplit(whole, options, topology.size, whose));
  TC_ASSIGN_OR_RETURN(const SequenceDims dims, DimsOf(whole, options));
  whose += " has";
  std::vector<int> owners;
  if (options.lists == Lists::kRows) {
    TC_RETURN_IF_ERROR(CheckListLengths(whole, split.length(), whose));
    owners = OwnersOfLeaves(whole, split);
  }

  const Mesh line({topology.size});
  const Layout held = Layout::Replicated(holders);
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = whole.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    TC_ASSIGN_OR_RETURN(const Sharding* src, pool.Get(held, tensor->shape()));
    if (!owners.empty() && owners[leaf] >= 0) {
      const Layout owner = Layout::Replicated(Mesh({1}, {owners[leaf]}));
      TC_ASSIGN_OR_RETURN(const Sharding* dst,
                          pool.Get(owner, tensor->shape()));
      return BoxTask{tensor->dtype(), src, dst};
    }
    TC_ASSIGN_OR_RETURN(const std::optional<int> own, dims.At(leaf, *tensor));
    if (!own) {
      TC_ASSIGN_OR_RETURN(const Sharding* dst,
                          pool.Get(Layout::Replicated(line), tensor->shape()));
      return BoxTask{tensor->dtype(), src, dst};
    }
    TC_ASSIGN_OR_RETURN(const int dim,
                        CheckLength(*tensor, *own, split.length(), whose));
    return BoxTask{tensor->dtype(), src,
                   pool.Get(split, line, tensor->shape(), dim)};
  };
  TC_ASSIGN_OR_RETURN(Redistribution planned,
                      Redistribution::Make(whole, task_of, topology));
  return PlannedParts{std::move(split), std::move(planned)};
}

struct DispatchOperation {
  absl::Status Propose(Proposal& proposal) {
    TC_RETURN_IF_ERROR(shared.AddTo(proposal.options, call.size()));
    if (options.root != 0) {
      return absl::InvalidArgumentError("Dispatch has no root; call Scatter");
    }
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
  SharedDispatchOptions shared{options};
  Redistributor redistributor{call, tree, {options.out, options.copy}};
};

struct ScatterOperation {
  absl::Status Propose(Proposal& proposal) {
    TC_RETURN_IF_ERROR(shared.AddTo(proposal.options, call.size()));
    if (!options.check && !call.prepares()) {
      return absl::InvalidArgumentError(
          "Scatter cannot skip the check, which tells the other ranks what "
          "they get");
    }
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
  SharedDispatchOptions shared{options};
  Redistributor redistributor{call, tree, {options.out, options.copy}};
  std::optional<Schema> received;
  const PlannedParts* planned = nullptr;
};

template <typename Result, typename Collective>
absl::StatusOr<Result> RunSplitting(Communicator& comm, const CallSpec& spec,
                                    const Tree& tree,
                                    const DispatchOptions& options,
                                    std::optional<SequenceSplit>& split) {
  return RunForResult<Result>(comm, spec, [&](Call& call) {
    absl::Status status = Drive<Collective>(call, tree, options, split);
    if (status.ok() && options.lists == Lists::kRows) {
      Tree& result = call.work().results()[0];
      result = KeepOwnEntries(result, *split, call.rank());
    }
    return status;
  });
}

template <typename Collective>
absl::StatusOr<Dispatched> RunForParts(Communicator& comm, const CallSpec& spec,
                                       const Tree& tree,
                                       const DispatchOptions& options) {
  std::optional<SequenceSplit> split;
  TC_ASSIGN_OR_RETURN(Tree local, RunSplitting<Tree, Collective>(
                                      comm, spec, tree, options, split));
  return Dispatched{std::move(local), *std::move(split)};
}

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::ScatterOperation;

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
  return internal::RunSplitting<Prepared, ScatterOperation>(
      comm, SpecOf(Operation::kScatter, options, site), tree, options, split);
}

}  // namespace treecomm
