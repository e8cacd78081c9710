#include "treecomm/core/ops/sequence.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/route_call.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace internal {
namespace {

struct SplitRoute {
  int64_t Footprint() const {
    constexpr int64_t kBytesPerRank = 100;
    return route.Footprint() + split.ranks() * kBytesPerRank;
  }

  SequenceSplit split;
  Route route;
};

void AddTerms(const DispatchOptions& options, Terms& terms) {
  terms.Add("root", options.root);
  terms.Add("dim", options.split ? options.split->dim() : options.dim);
  terms.Add("the split",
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
absl::StatusOr<SplitRoute> PlanParts(const Tree& whole, const Mesh& holders,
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
  TC_ASSIGN_OR_RETURN(Route route, Route::Make(whole, task_of, topology));
  return SplitRoute{std::move(split), std::move(route)};
}

absl::StatusOr<Dispatched> RunDispatch(Call& call, const Tree& tree,
                                       const DispatchOptions& options) {
  RouteCall run(call, tree, {options.out, options.copy});
  AddTerms(options, run.proposal().terms);
  SplitRoute* planned = nullptr;
  const auto plan = [&]() -> absl::StatusOr<Route*> {
    if (options.root != 0) {
      return absl::InvalidArgumentError("Dispatch has no root; call Scatter");
    }
    TC_RETURN_IF_ERROR(CheckOptions(options, call.size()));
    TC_RETURN_IF_ERROR(run.ReadOwn());
    run.MatchTensors();
    TC_ASSIGN_OR_RETURN(
        planned, call.context().Memo<SplitRoute>(run.KeyOfOwn("parts"), [&] {
          return PlanParts(tree, Mesh({call.size()}), options, call.topology());
        }));
    return &planned->route;
  };
  TC_ASSIGN_OR_RETURN(Tree local, run.RunKnown(plan()));
  return Dispatched{std::move(local), planned->split};
}

absl::StatusOr<Dispatched> RunScatter(Call& call, const Tree& tree,
                                      const DispatchOptions& options) {
  RouteCall run(call, tree, {options.out, options.copy});
  Proposal& proposal = run.proposal();
  AddTerms(options, proposal.terms);
  const auto plan = [&](const Fingerprint& key, const Tree& whole) {
    return call.context().Memo<SplitRoute>(key, [&] {
      return PlanParts(whole, Mesh({1}, {options.root}), options,
                       call.topology());
    });
  };
  const bool is_root = call.rank() == options.root;
  absl::StatusOr<SplitRoute*> planned = nullptr;
  proposal.verdict =
      options.check || call.prepares()
          ? CheckOptions(options, call.size())
          : absl::InvalidArgumentError(
                "Scatter cannot skip the check, which tells the other "
                "ranks what they get");
  proposal.Require([&] { return run.ShowFromRoot(options.root); });
  if (is_root) {
    proposal.Require(
        [&] { return (planned = plan(run.KeyOfOwn("parts"), tree)).status(); });
  }
  TC_RETURN_IF_ERROR(run.Agree());

  Schema shown;
  if (!is_root) {
    TC_ASSIGN_OR_RETURN(shown, run.agreement().SchemaOf(options.root));
    planned = call.Fatal(plan(run.KeyOfShown("parts", options.root), shown));
    TC_RETURN_IF_ERROR(planned.status());
  }
  TC_ASSIGN_OR_RETURN(
      Tree local, run.RunLearned((*planned)->route, is_root ? tree : shown));
  return Dispatched{std::move(local), (*planned)->split};
}

absl::StatusOr<Route> PlanWhole(const Tree& part, const SequenceSplit& split,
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
  return Route::Make(part, task_of, topology);
}

absl::StatusOr<Tree> RunUndispatch(Call& call, const Tree& tree,
                                   const SequenceSplit& split,
                                   const UndispatchOptions& options) {
  RouteCall run(call, tree, {options.out, options.copy});
  run.proposal().terms.Add("the split", split.ToString());
  const auto plan = [&]() -> absl::StatusOr<Route*> {
    TC_RETURN_IF_ERROR(CheckSplit(split, call.size()));
    TC_RETURN_IF_ERROR(run.ReadOwn());
    run.MatchTensors(split.dim());
    return call.context().Memo<Route>(run.KeyOfOwn("whole"), [&] {
      return PlanWhole(tree, split, call.topology());
    });
  };
  return run.RunKnown(plan());
}

}  // namespace
}  // namespace internal

using internal::Call;
using internal::Operation;

absl::StatusOr<Dispatched> Dispatch(Communicator& comm, const Tree& tree,
                                    const DispatchOptions& options,
                                    CallSite site) {
  return internal::RunCall(
      comm, {Operation::kDispatch, options.timeout, site, options.check},
      [&](Call& call) { return internal::RunDispatch(call, tree, options); });
}

absl::StatusOr<Dispatched> Scatter(Communicator& comm, const Tree& tree,
                                   const DispatchOptions& options,
                                   CallSite site) {
  return internal::RunCall(
      comm, {Operation::kScatter, options.timeout, site},
      [&](Call& call) { return internal::RunScatter(call, tree, options); });
}

absl::StatusOr<Prepared> PrepareScatter(Communicator& comm, const Tree& tree,
                                        const DispatchOptions& options,
                                        CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kScatter, options.timeout, site},
      [&](Call& call) -> absl::StatusOr<Tree> {
        TC_ASSIGN_OR_RETURN(Dispatched part,
                            internal::RunScatter(call, tree, options));
        return std::move(part.local);
      });
}

absl::StatusOr<Tree> Undispatch(Communicator& comm, const Tree& tree,
                                const SequenceSplit& split,
                                const UndispatchOptions& options,
                                CallSite site) {
  return internal::RunCall(
      comm, {Operation::kUndispatch, options.timeout, site, options.check},
      [&](Call& call) {
        return internal::RunUndispatch(call, tree, split, options);
      });
}

absl::StatusOr<Prepared> PrepareUndispatch(Communicator& comm, const Tree& tree,
                                           const SequenceSplit& split,
                                           const UndispatchOptions& options,
                                           CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kUndispatch, options.timeout, site}, [&](Call& call) {
        return internal::RunUndispatch(call, tree, split, options);
      });
}

}  // namespace treecomm
