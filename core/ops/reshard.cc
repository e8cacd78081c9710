#include "treecomm/core/ops/reshard.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/reshard_operation.h"
#include "treecomm/core/runtime/driver.h"

namespace treecomm {
namespace internal {
namespace {

Layout WholeOn(std::optional<int> root, int ranks) {
  return Layout::Replicated(root ? Mesh({1}, {*root}) : Mesh({ranks}));
}

struct DistributeOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("root", options.root);
    TC_RETURN_IF_ERROR(
        redistributor.SendSchemaFromRoot(options.root, proposal));
    return layouts.Propose(nullptr, proposal);
  }

  absl::Status Bind(const Agreement& agreement, Work&) {
    if (call.rank() != options.root) {
      TC_ASSIGN_OR_RETURN(received, agreement.SchemaOf(options.root));
    }
    const Tree& whole = received ? *received : tree;
    const Fingerprint key =
        redistributor.KeyOfSentTree(agreement, options.root);
    const auto assigned = layouts.AssignAfter(agreement, whole);
    TC_RETURN_IF_ERROR(layouts.Confirm(whole, assigned));
    const auto plan = [&] {
      ShardingPool pool;
      const auto task_of =
          [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
        const auto& ends = (*assigned)->leaves[leaf];
        if (!ends) return std::nullopt;
        return TaskFor(*whole.leaves()[leaf].get_if<Tensor>(), *ends, pool);
      };
      return Redistribution::Make(whole, task_of, call.topology());
    };
    TC_ASSIGN_OR_RETURN(const Redistribution* planned,
                        call.Cached<Redistribution>(
                            Combine(key, (*assigned)->fingerprint), plan));
    return redistributor.Bind(*planned, whole);
  }

  Call& call;
  const Tree& tree;
  const Layouts& dst;
  const DistributeOptions& options;
  const Layouts src = WholeOn(options.root, call.size());
  const Layout everywhere = WholeOn(std::nullopt, call.size());
  LayoutCheck layouts{call, src, dst, &everywhere};
  Redistributor redistributor{call, tree, {options.out, options.copy}};
  std::optional<Schema> received;
};

struct CollectOperation {
  absl::Status Propose(Proposal& proposal) {
    proposal.options.Add("root", root);
    TC_RETURN_IF_ERROR(call.CheckRank("root", options.root.value_or(0)));
    return reshard.Propose(proposal);
  }
  absl::Status Bind(const Agreement& agreement, Work& work) {
    return reshard.Bind(agreement, work);
  }

  Call& call;
  const Tree& tree;
  const Layouts& src;
  const CollectOptions& options;
  const bool receives;
  const std::string root = options.root ? absl::StrCat(*options.root) : "none";
  const Layouts dst = WholeOn(options.root, call.size());
  ReshardOperation reshard{call,
                           tree,
                           src,
                           dst,
                           options.global,
                           receives ? ResultOptions{options.out, options.copy}
                                    : ResultOptions{.keeps_strides = true}};
};

template <typename Result>
absl::StatusOr<Result> RunReshard(Communicator& comm, const Tree& tree,
                                  const Layouts& src, const Layouts& dst,
                                  const ReshardOptions& options,
                                  CallSite site) {
  return RunCollective<Result, ReshardOperation>(
      comm, SpecOf(Operation::kReshard, options, site), tree, src, dst,
      options.global,
      ResultOptions{options.out, options.copy, /*keeps_strides=*/true},
      options.summation);
}

}  // namespace
}  // namespace internal

using internal::Operation;
using internal::RunCollective;

absl::StatusOr<Tree> Reshard(Communicator& comm, const Tree& tree,
                             const Layouts& src, const Layouts& dst,
                             const ReshardOptions& options, CallSite site) {
  return internal::RunReshard<Tree>(comm, tree, src, dst, options, site);
}

absl::StatusOr<Prepared> PrepareReshard(Communicator& comm, const Tree& tree,
                                        const Layouts& src, const Layouts& dst,
                                        const ReshardOptions& options,
                                        CallSite site) {
  return internal::RunReshard<Prepared>(comm, tree, src, dst, options, site);
}

absl::StatusOr<Tree> Distribute(Communicator& comm, const Tree& tree,
                                const Layouts& dst,
                                const DistributeOptions& options,
                                CallSite site) {
  return RunCollective<Tree, internal::DistributeOperation>(
      comm, SpecOf(Operation::kDistribute, options, site), tree, dst, options);
}

absl::StatusOr<Tree> Collect(Communicator& comm, const Tree& tree,
                             const Layouts& src, const CollectOptions& options,
                             CallSite site) {
  const bool receives = options.root.value_or(comm.rank()) == comm.rank();
  TC_ASSIGN_OR_RETURN(
      Tree whole, RunCollective<Tree, internal::CollectOperation>(
                      comm, SpecOf(Operation::kCollect, options, site), tree,
                      src, options, receives));
  return receives ? std::move(whole) : Tree();
}

}  // namespace treecomm
