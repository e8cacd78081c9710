#include "treecomm/core/ops/internal/reshard_operation.h"

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

struct CachedTree {
  int64_t Footprint() const { return FootprintOf(tree); }

  Tree tree;
};

}  // namespace

absl::StatusOr<std::optional<BoxTask>> TaskFor(const Tensor& whole,
                                               const Assignment::Ends& ends,
                                               ShardingPool& pool,
                                               Summation summation) {
  const absl::StatusOr<const Sharding*> src = pool.Get(ends.src, whole.shape());
  const absl::StatusOr<const Sharding*> dst = pool.Get(ends.dst, whole.shape());
  TC_RETURN_IF_ERROR(Annotate("the source layout", src.status()));
  TC_RETURN_IF_ERROR(Annotate("the destination layout", dst.status()));
  return BoxTask{whole.dtype(), *src, *dst, summation};
}

absl::Status ReshardOperation::Propose(Proposal& proposal) {
  proposal.options.Add("global shapes",
                       global_ != nullptr ? "declared ones" : "none declared");
  proposal.options.Add("summation", static_cast<int>(summation_),
                       SummationName(summation_));
  if (summation_ > Summation::kAnyOrder) {
    return absl::InvalidArgumentError("summation is none of its enum's values");
  }
  if (global_ == nullptr && call_.unchecked()) {
    return absl::InvalidArgumentError("check=false needs the global shapes");
  }
  TC_RETURN_IF_ERROR(redistributor_.ReadOwnTree());
  if (global_ != nullptr) return ProposeDeclared(proposal);
  redistributor_.DeferOutCheck(proposal);
  TC_RETURN_IF_ERROR(SendOwnSchema(proposal));
  return layouts_.Propose(&tree_, proposal);
}

absl::Status ReshardOperation::ProposeDeclared(Proposal& proposal) {
  TC_RETURN_IF_ERROR(Annotate("global", global_->status()));
  TC_ASSIGN_OR_RETURN(const Assignment* assignment, layouts_.Assign(*global_));
  proposal.match = Combine(proposal.match, OutFingerprint({global_, 1}),
                           assignment->fingerprint);
  proposal.describe = [this, assignment] {
    return DescribeLayouts(*global_, *assignment, /*with_shapes=*/true);
  };
  const Fingerprint key =
      Combine(redistributor_.KeyOfOwnTree(proposal.options),
              IndexOf(*global_).fingerprint, proposal.match);
  return redistributor_.SetPlanned(
      call_.Cached<Redistribution>(key,
                                   [&] { return PlanDeclared(*assignment); }),
      proposal);
}

absl::StatusOr<Redistribution> ReshardOperation::PlanDeclared(
    const Assignment& assignment) const {
  const Tree both[] = {tree_, *global_};
  const auto aligned = Alignment::Of(both, 0, Absence::kNull);
  if (const auto* difference = std::get_if<Difference>(&aligned)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "global does not match the tree at ", PathToString(difference->path),
        ": the tree has ", difference->facts[0], ", global has ",
        difference->facts[1]));
  }
  const auto& alignment = std::get<Alignment>(aligned);
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const Leaf* part = alignment.At(leaf, 0);
    const Leaf* declared = alignment.At(leaf, 1);
    const Tensor* whole =
        declared != nullptr ? declared->get_if<Tensor>() : nullptr;
    if (whole == nullptr) {
      if (part == nullptr || part->kind() != Leaf::Kind::kTensor) {
        return std::nullopt;
      }
      return absl::InvalidArgumentError("global has no shape for this tensor");
    }
    const auto& ends = assignment.leaves[alignment.IndexAt(leaf, 1)];
    if (!ends) return std::nullopt;
    TC_ASSIGN_OR_RETURN(const auto task,
                        TaskFor(*whole, *ends, pool, summation_));
    const absl::Status fits =
        CheckPart(part, whole->dtype(), *task->src, call_.rank());
    if (fits.ok()) return task;
    return absl::InvalidArgumentError(
        absl::StrCat("of a global ", whole->ToString(), " under ",
                     ends->src.ToString(), ", this rank ", fits.message()));
  };
  return Redistribution::Make(tree_, alignment, 0, task_of, call_.topology());
}

// Plain values stay on their rank, so a bool is sent in place of each.
absl::Status ReshardOperation::SendOwnSchema(Proposal& proposal) {
  call_.input().AddSchemaTo(proposal.slot);
  if (IndexOf(tree_).values.empty()) return absl::OkStatus();
  const auto make = [&] {
    const Schema schema = SchemaOf(tree_);
    std::vector<Leaf> leaves(schema.leaves().begin(), schema.leaves().end());
    for (LeafRef ref : IndexOf(tree_).values) leaves[ref.index] = false;
    return CachedTree{schema.WithLeaves(std::move(leaves))};
  };
  TC_ASSIGN_OR_RETURN(const CachedTree* sent,
                      call_.Cached<CachedTree>(
                          redistributor_.KeyOfOwnTree(proposal.options), make));
  proposal.slot.structure = &TreeAccess::shared_structure(sent->tree);
  EncodeValues(sent->tree, sent_values_);
  proposal.slot.values = sent_values_.bytes();
  return absl::OkStatus();
}

absl::Status ReshardOperation::Bind(const Agreement& agreement, Work&) {
  if (global_ != nullptr) return redistributor_.Bind();
  Fingerprint key = redistributor_.KeyOfOwnTree(agreement.options());
  for (int rank = 0; rank < call_.size(); ++rank) {
    key = Combine(key, redistributor_.KeyOfSentTree(agreement, rank));
  }
  // The ranks' schemas are decoded only if the cache misses.
  std::optional<RankParts> parts;
  const auto decode_parts = [&]() -> absl::Status {
    if (parts) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(parts,
                        RankParts::Of(agreement, call_.rank(), call_.size()));
    return absl::OkStatus();
  };
  TC_ASSIGN_OR_RETURN(
      const CachedTree* examples,
      call_.Cached<CachedTree>(key, [&]() -> absl::StatusOr<CachedTree> {
        TC_RETURN_IF_ERROR(decode_parts());
        return CachedTree{parts->Examples()};
      }));

  // Planning reads the slots, so it comes before the layouts are confirmed. Its
  // error is the same on all ranks only once they are.
  const auto assigned = layouts_.AssignAfter(agreement, examples->tree);
  absl::StatusOr<Redistribution*> planned = nullptr;
  if (assigned.ok()) {
    planned = call_.Cached<Redistribution>(
        Combine(key, (*assigned)->fingerprint),
        [&]() -> absl::StatusOr<Redistribution> {
          TC_RETURN_IF_ERROR(decode_parts());
          return PlanInferred(*parts, examples->tree, **assigned);
        });
  }
  TC_RETURN_IF_ERROR(layouts_.Confirm(examples->tree, assigned));
  TC_RETURN_IF_ERROR(planned.status());
  return redistributor_.Bind(**planned, tree_);
}

absl::StatusOr<Redistribution> ReshardOperation::PlanInferred(
    const RankParts& parts, const Tree& examples,
    const Assignment& assignment) const {
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto& ends = assignment.leaves[leaf];
    if (!ends) return std::nullopt;
    TC_ASSIGN_OR_RETURN(
        const Tensor global,
        parts.Infer(leaf, *examples.leaves()[leaf].get_if<Tensor>(), ends->src,
                    pool));
    return TaskFor(global, *ends, pool, summation_);
  };
  return Redistribution::Make(tree_, parts.alignment(), call_.rank(), task_of,
                              call_.topology());
}

}  // namespace treecomm::internal
