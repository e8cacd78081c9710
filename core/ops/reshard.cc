#include "treecomm/core/ops/reshard.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/reshard_call.h"

namespace treecomm {
namespace internal {
namespace {

absl::StatusOr<Tree> RunReshard(Call& call, const Tree& tree,
                                const Layouts& src, const Layouts& dst,
                                const ReshardOptions& options) {
  return ReshardCall(call, tree, src, dst,
                     {options.out, options.copy, /*keeps_strides=*/true})
      .Run(options.global);
}

Layout WholeOn(std::optional<int> root, const Call& call) {
  return Layout::Replicated(root ? Mesh({1}, {*root}) : Mesh({call.size()}));
}

absl::StatusOr<Tree> RunDistribute(Call& call, const Tree& tree,
                                   const Layouts& dst,
                                   const DistributeOptions& options) {
  return ReshardCall(call, tree, WholeOn(options.root, call), dst,
                     {options.out, options.copy})
      .RunFromRoot(options.root, WholeOn(std::nullopt, call));
}

absl::StatusOr<Tree> RunCollect(Call& call, const Tree& tree,
                                const Layouts& src,
                                const CollectOptions& options) {
  const bool receives = options.root.value_or(call.rank()) == call.rank();
  const Layouts dst = WholeOn(options.root, call);
  ReshardCall reshard(call, tree, src, dst,
                      receives ? Delivery{options.out, options.copy}
                               : Delivery{.keeps_strides = true});
  const std::string root = options.root ? absl::StrCat(*options.root) : "none";
  reshard.proposal().terms.Add("root", root);
  reshard.proposal().verdict = call.CheckRank("root", options.root.value_or(0));
  TC_ASSIGN_OR_RETURN(Tree whole, reshard.Run(options.global));
  return receives ? std::move(whole) : Tree();
}

}  // namespace
}  // namespace internal

using internal::Call;
using internal::Operation;

absl::StatusOr<Tree> Reshard(Communicator& comm, const Tree& tree,
                             const Layouts& src, const Layouts& dst,
                             const ReshardOptions& options, CallSite site) {
  return internal::RunCall(
      comm, {Operation::kReshard, options.timeout, site, options.check},
      [&](Call& call) {
        return internal::RunReshard(call, tree, src, dst, options);
      });
}

absl::StatusOr<Prepared> PrepareReshard(Communicator& comm, const Tree& tree,
                                        const Layouts& src, const Layouts& dst,
                                        const ReshardOptions& options,
                                        CallSite site) {
  return internal::PrepareOneTreeCall(
      comm, {Operation::kReshard, options.timeout, site}, [&](Call& call) {
        return internal::RunReshard(call, tree, src, dst, options);
      });
}

absl::StatusOr<Tree> Distribute(Communicator& comm, const Tree& tree,
                                const Layouts& dst,
                                const DistributeOptions& options,
                                CallSite site) {
  return internal::RunCall(
      comm, {Operation::kDistribute, options.timeout, site}, [&](Call& call) {
        return internal::RunDistribute(call, tree, dst, options);
      });
}

absl::StatusOr<Tree> Collect(Communicator& comm, const Tree& tree,
                             const Layouts& src, const CollectOptions& options,
                             CallSite site) {
  return internal::RunCall(
      comm, {Operation::kCollect, options.timeout, site}, [&](Call& call) {
        return internal::RunCollect(call, tree, src, options);
      });
}

}  // namespace treecomm
