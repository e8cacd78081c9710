// Undispatch of sequence.h. sequence.cc has the operations that split.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/concat_operation.h"
#include "treecomm/core/ops/internal/redistributor.h"
#include "treecomm/core/ops/internal/row_lists.h"
#include "treecomm/core/ops/internal/sequence_dims.h"
#include "treecomm/core/ops/sequence.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

absl::StatusOr<Redistribution> PlanWhole(const Tree& part,
                                         const SequenceSplit& split,
                                         const SequenceDims& dims,
                                         const Topology& topology) {
  const Mesh line({topology.size});
  const Layout everywhere = Layout::Replicated(line);
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto* tensor = part.leaves()[leaf].get_if<Tensor>();
    if (tensor == nullptr) return std::nullopt;
    TC_ASSIGN_OR_RETURN(const std::optional<int> own, dims.At(leaf, *tensor));
    if (!own) return std::nullopt;
    TC_ASSIGN_OR_RETURN(const int dim,
                        CheckLength(*tensor, *own, split.sizes()[topology.rank],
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
    proposal.options.Add("the dims of subtrees", dims_text);
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(
        AddListsOption(options.lists, options.out, proposal.options));
    if (options.lists == Lists::kRows) {
      if (call.unchecked())
        return absl::InvalidArgumentError(
            "lists of rows cannot travel with check=false");
      TC_RETURN_IF_ERROR(unfolded.status());
      TC_RETURN_IF_ERROR(CheckListLengths(unfolded, split.sizes()[call.rank()],
                                          "the split gives this rank"));
    }
    TC_RETURN_IF_ERROR(redistributor.ReadOwnTree());
    TC_ASSIGN_OR_RETURN(
        dims, SequenceDims::Of(tree, split.dim(), options.subtree_dims,
                               options.lists));
    redistributor.RequireSameTensors(
        proposal, split.dim(), options.subtree_dims.empty() ? nullptr : &dims);
    return redistributor.SetPlanned(
        call.Cached<Redistribution>(
            redistributor.KeyOfOwnTree(proposal.options),
            [&] { return PlanWhole(tree, split, dims, call.topology()); }),
        proposal);
  }
  absl::Status Bind(const Agreement&, Work&) { return redistributor.Bind(); }

  Call& call;
  const Tree& unfolded;
  const Tree& tree;  // The same, through FoldLists if they are rows.
  const SequenceSplit& split;
  const UndispatchOptions& options;
  const std::string dims_text = SequenceDims::Describe(options.subtree_dims);
  SequenceDims dims = {};
  Redistributor redistributor{call, tree, {options.out, options.copy}};
};

// Entries differ between ranks, so the lists are gathered after the tensors
// around them, with an agreement of their own.
absl::Status UndispatchRows(Call& call, const Tree& tree,
                            const SequenceSplit& split,
                            const UndispatchOptions& options) {
  const Tree folded = FoldLists(tree);
  TC_RETURN_IF_ERROR(
      Drive<UndispatchOperation>(call, tree, folded, split, options));
  const Tree nothing;
  const Tree own = ReplaceLeaves(folded, [&](uint32_t leaf) {
    const Tree* list = ListIn(folded.leaves()[leaf]);
    return list != nullptr ? list : &nothing;
  });
  TC_RETURN_IF_ERROR(DriveConcat(call, own, {.lists = Lists::kRows}));
  std::vector<Tree>& results = call.work().results();
  const Tree gathered = FoldLists(results[1]);
  if (IndexOf(gathered).out_fingerprint !=
      IndexOf(FoldLists(own)).out_fingerprint)
    return call.Fatal(Malformed("lists"));
  TC_RETURN_IF_ERROR(
      CheckListLengths(results[1], split.length(), "the split has"));
  Tree whole;
  results = {ReplaceLeaves(results[0], [&](uint32_t leaf) -> const Tree* {
    const Tree* list = ListIn(gathered.leaves()[leaf]);
    return list != nullptr ? &(whole = InOrderOfSplit(*list, split)) : nullptr;
  })};
  return absl::OkStatus();
}

template <typename Result>
absl::StatusOr<Result> RunUndispatch(Communicator& comm, const Tree& tree,
                                     const SequenceSplit& split,
                                     const UndispatchOptions& options,
                                     CallSite site) {
  return RunForResult<Result>(
      comm, SpecOf(Operation::kUndispatch, options, site), [&](Call& call) {
        return options.lists == Lists::kRows
                   ? UndispatchRows(call, tree, split, options)
                   : Drive<UndispatchOperation>(call, tree, tree, split,
                                                options);
      });
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tree> Undispatch(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const UndispatchOptions& options,
                                CallSite site) {
  return internal::RunUndispatch<Tree>(comm, tree, split, options, site);
}

absl::StatusOr<Prepared> PrepareUndispatch(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const UndispatchOptions& options,
                                           CallSite site) {
  return internal::RunUndispatch<Prepared>(comm, tree, split, options, site);
}

}  // namespace treecomm
