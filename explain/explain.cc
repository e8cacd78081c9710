#include "treecomm/explain/explain.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/ops/reshard.h"
#include "treecomm/core/tree/tree_access.h"
#include "treecomm/explain/dry_run.h"
#include "treecomm/explain/notation.h"

namespace treecomm::explain {
namespace {

using internal::Sharding;

// How many times one rank's tensors may fill the staging buffer. Each time is a
// round, and the plan's own memory grows with its rounds.
constexpr int64_t kMaxFills = 100'000;

// The run of a dim that a member holds. Under a layout there is at most one.
Interval HeldRun(const Sharding& sharding, size_t dim, int member) {
  const internal::Axis& axis = sharding.axes()[dim];
  const int offset =
      internal::OffsetAlong(sharding.mesh(), axis.mesh_dims, member);
  for (const internal::DimRange& range : axis.ranges) {
    if (range.offset == offset) return {range.start, range.size};
  }
  return {};
}

// Whether one side has a Partial over several ranks that the other does not
// keep.
bool HasOwnPartial(const Sharding& side, const Sharding& other) {
  for (int m = 0; m < side.mesh().ndim(); ++m) {
    const Placement& placement = side.placements()[m];
    if (std::holds_alternative<Partial>(placement) &&
        side.mesh().shape()[m] > 1 &&
        !(side.mesh() == other.mesh() && placement == other.placements()[m])) {
      return true;
    }
  }
  return false;
}

// In elements. It follows from the layouts, and not from any plan.
int64_t LowerBound(const Sharding& src, const Sharding& dst, int rank) {
  const std::optional<int> holder = src.mesh().IndexOf(rank);
  const std::optional<int> needer = dst.mesh().IndexOf(rank);
  if (!needer || HasOwnPartial(dst, src)) return 0;
  int64_t needed = 1;
  int64_t held = holder && !HasOwnPartial(src, dst) ? 1 : 0;
  for (size_t d = 0; d < dst.axes().size(); ++d) {
    const Interval need = HeldRun(dst, d, *needer);
    const Interval have = holder ? HeldRun(src, d, *holder) : Interval();
    needed *= need.size;
    held *= std::max<int64_t>(
        std::min(need.start + need.size, have.start + have.size) -
            std::max(need.start, have.start),
        0);
  }
  return needed - held;
}

class Explainer {
 public:
  Explainer(const Layouts& src, const Layouts& dst,
            const ExplainOptions& options)
      : src_(src), dst_(dst) {
    plan_.options = options;
  }

  absl::StatusOr<Explanation> Run(const Tree& global) && {
    TC_RETURN_IF_ERROR(FindMovingTensors(global));
    const int ranks = plan_.options.ranks;
    plan_.traffic.assign(ranks, std::vector<int64_t>(ranks));
    std::vector<Timeline> timelines;
    for (int rank = 0; rank < ranks; ++rank) {
      DryRunLog log;
      TC_RETURN_IF_ERROR(AddRank(rank, log));
      for (int from = 0; from < ranks; ++from)
        plan_.traffic[from][rank] = log.received[from];
      timelines.push_back(std::move(log.timeline));
    }
    TC_ASSIGN_OR_RETURN(plan_.modelled_time, ModelledFinishTime(timelines));
    return std::move(plan_);
  }

 private:
  // Finds the tensors that move, and the ranks that they need.
  absl::Status FindMovingTensors(const Tree& global) {
    int& ranks = plan_.options.ranks;
    TC_ASSIGN_OR_RETURN(
        const auto assignment,
        internal::Assignment::Of(global, src_, dst_,
                                 ranks == 0 ? kMaxRanks : ranks));
    std::vector<Leaf> specs(global.leaves().size());
    sources_.resize(specs.size());
    int64_t total_bytes = 0;
    int64_t busiest_bytes = 0;
    for (uint32_t i = 0; i < specs.size(); ++i) {
      const auto& ends = assignment.leaves[i];
      if (!ends) continue;
      const Tensor& tensor = *global.leaves()[i].get_if<Tensor>();
      const auto from = pool_.Get(ends->src, tensor.shape());
      const auto to = pool_.Get(ends->dst, tensor.shape());
      if (!from.ok() || !to.ok()) {
        return internal::Annotate(internal::NameOfLeaf(global, i),
                                  from.ok() ? to.status() : from.status());
      }
      if ((total_bytes += tensor.num_bytes()) > kMaxPayloadBytes) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the tensors are past the limit of ", kMaxPayloadBytes, " bytes"));
      }
      specs[i] = internal::TensorAccess::SpecOf(tensor);
      sources_[i] = *from;
      element_bytes_[{*from, *to}] += DTypeSize(tensor.dtype());
      busiest_bytes += ((*from)->LargestPart() + (*to)->LargestPart()) *
                       DTypeSize(tensor.dtype());
      AddToGroup(*ends, global, i);
    }
    if (busiest_bytes / kMaxFills > plan_.options.staging_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a rank's tensors are over ", kMaxFills,
                       " times the staging bound of ",
                       plan_.options.staging_bytes, " bytes; raise it"));
    }
    ranks = std::max(ranks, 1);
    for (const Explanation::Group& group : plan_.groups) {
      ranks = std::max({ranks, group.src.mesh().data().highest_rank + 1,
                        group.dst.mesh().data().highest_rank + 1});
    }
    global_ = global.WithLeaves(std::move(specs));
    return absl::OkStatus();
  }

  void AddToGroup(const internal::Assignment::Ends& ends, const Tree& global,
                  uint32_t leaf) {
    const Tensor& tensor = *global.leaves()[leaf].get_if<Tensor>();
    auto group = std::ranges::find_if(
        plan_.groups, [&](const Explanation::Group& other) {
          return other.src == ends.src && other.dst == ends.dst;
        });
    if (group == plan_.groups.end()) {
      const std::string name = global.kind() == NodeKind::kLeaf
                                   ? ""
                                   : internal::NameOfLeaf(global, leaf) + ": ";
      group = plan_.groups.insert(
          group, {ends.src, ends.dst, name + tensor.ToString()});
    }
    ++group->tensors;
    group->bytes += tensor.num_bytes();
  }

  // Each tensor has memory of its own.
  absl::StatusOr<Tree> LocalTree(Communicator& comm) const {
    std::vector<Leaf> leaves(sources_.size());
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (sources_[i] == nullptr) continue;
      const std::optional<int> member =
          sources_[i]->mesh().IndexOf(comm.rank());
      if (!member) continue;
      TC_ASSIGN_OR_RETURN(
          Tensor tensor,
          Tensor::Spec(global_.leaves()[i].get_if<Tensor>()->dtype(),
                       sources_[i]->LocalShape(*member)));
      TC_ASSIGN_OR_RETURN(const Buffer buffer,
                          comm.device().Allocate(tensor.num_bytes()));
      internal::TensorAccess::Bind(tensor, buffer.get(), comm.location(),
                                   buffer);
      leaves[i] = std::move(tensor);
    }
    return global_.WithLeaves(std::move(leaves));
  }

  absl::Status AddRank(int rank, DryRunLog& log) {
    TC_ASSIGN_OR_RETURN(Communicator comm,
                        CreateDryRun(rank, plan_.options, log));
    TC_ASSIGN_OR_RETURN(const Tree local, LocalTree(comm));
    Explanation::Rank& row = plan_.ranks.emplace_back();
    row.source_bytes = log.live_bytes;
    TC_ASSIGN_OR_RETURN(
        const Tree result,
        Reshard(comm, local, src_, dst_, {.global = &global_, .check = false}));
    row.stats = comm.stats();
    row.result_bytes = log.live_bytes - row.source_bytes;
    row.staging_bytes = log.peak_bytes - log.live_bytes;
    for (const auto& [ends, bytes] : element_bytes_) {
      row.lower_bound += LowerBound(*ends.first, *ends.second, rank) * bytes;
    }
    return absl::OkStatus();
  }

  const Layouts& src_;
  const Layouts& dst_;
  Explanation plan_;
  internal::ShardingPool pool_;
  // Both have null for each leaf that stays.
  Tree global_;
  std::vector<const Sharding*> sources_;
  // The size of an element, summed over the tensors that are sharded alike.
  std::map<std::pair<const Sharding*, const Sharding*>, int64_t> element_bytes_;
};

}  // namespace

int64_t Explanation::rounds() const {
  int64_t most = 0;
  for (const Rank& rank : ranks) most = std::max(most, rank.stats.rounds);
  return most;
}

absl::StatusOr<Explanation> Explain(const Tree& global, const Layouts& src,
                                    const Layouts& dst,
                                    const ExplainOptions& options) {
  TC_RETURN_IF_ERROR(global.status());
  TC_RETURN_IF_ERROR(options.cost_model.Validate());
  if (options.ranks < 0 || options.ranks > kMaxRanks) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a plan can have 1 to ", kMaxRanks, " ranks, not ", options.ranks));
  }
  if (options.traits.direct_bytes < 1) {
    return absl::InvalidArgumentError("direct_bytes must be positive");
  }
  // A communicator checks the staging bound.
  DryRunLog unused;
  TC_RETURN_IF_ERROR(
      CreateDryRun(0, {1, options.staging_bytes}, unused).status());
  return Explainer(src, dst, options).Run(global);
}

}  // namespace treecomm::explain
