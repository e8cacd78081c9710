#include "treecomm/core/ops/reshard_call.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

// A tree that is kept between calls.
struct KeptTree {
  int64_t Footprint() const { return FootprintOf(tree); }

  Tree tree;
};

absl::StatusOr<std::optional<BoxTask>> TaskFor(const Tensor& whole,
                                               const Assignment::Ends& ends,
                                               ShardingPool& pool) {
  const absl::StatusOr<const Sharding*> src = pool.Get(ends.src, whole.shape());
  const absl::StatusOr<const Sharding*> dst = pool.Get(ends.dst, whole.shape());
  TC_RETURN_IF_ERROR(Annotate("the source layout", src.status()));
  TC_RETURN_IF_ERROR(Annotate("the destination layout", dst.status()));
  return BoxTask{whole.dtype(), *src, *dst};
}

Tree DescribeLayouts(const Tree& reference, const Assignment& assignment,
                     bool with_shapes) {
  return DescribeLeaves(reference, [&](const Leaf& leaf) -> std::string {
    if (leaf.kind() != Leaf::Kind::kTensor) return "no tensor";
    const auto& ends = assignment.leaves[&leaf - reference.leaves().data()];
    return absl::StrCat(
        with_shapes ? absl::StrCat("a global ", leaf.ToString(), " with ") : "",
        ends ? absl::StrCat("the layouts ", CanonicalName(ends->src), " to ",
                            CanonicalName(ends->dst))
             : "no pair of layouts");
  });
}

// Of keys, dtypes and numbers of dims, in any order of keys. None if a leaf may
// be a placeholder or stand for a subtree.
std::optional<Fingerprint> FingerprintIfPlain(const Tree& tree) {
  ByteWriter canonical;
  canonical.Fixed(IndexOf(tree).out_fingerprint);
  for (LeafRef ref : IndexOf(tree).tensors) {
    const Tensor& tensor = TensorAt(tree, ref);
    if (tensor.ndim() == 1 && tensor.num_bytes() == 0) return std::nullopt;
    canonical.Varint(tensor.ndim());
  }
  return FingerprintOf(canonical.bytes());
}

}  // namespace

bool ReshardCall::HasFunction() const {
  return src_.data().has_function || dst_.data().has_function;
}

absl::StatusOr<const Assignment*> ReshardCall::Assign(const Tree& reference) {
  const auto assign = [&] {
    return Assignment::Of(reference, src_, dst_, call_.size(), fallback_);
  };
  if (HasFunction()) {
    TC_ASSIGN_OR_RETURN(evaluated_, assign());
    return &*evaluated_;
  }
  TC_RETURN_IF_ERROR(src_.data().status);
  TC_RETURN_IF_ERROR(dst_.data().status);
  ByteWriter& key = call_.context().key;
  key.Clear();
  key.Text(fallback_ != nullptr ? "assignment with a fallback" : "assignment");
  key.Fixed(AssignmentKey(reference));
  key.Fixed(src_.data().fingerprint);
  key.Fixed(dst_.data().fingerprint);
  return call_.context().Memo<Assignment>(FingerprintOf(key.bytes()), assign);
}

absl::StatusOr<Tree> ReshardCall::Run(const Tree* global) {
  proposal().terms.Add("global shapes",
                       global != nullptr ? "declared ones" : "none declared");
  if (global != nullptr) return run_.RunKnown(DeclaredRoute(*global));
  if (call_.unchecked()) {
    return run_.RunKnown(
        absl::InvalidArgumentError("check=false needs the global shapes"));
  }
  return RunInferred();
}

absl::StatusOr<Route*> ReshardCall::DeclaredRoute(const Tree& global) {
  TC_RETURN_IF_ERROR(proposal().verdict);
  TC_RETURN_IF_ERROR(run_.ReadOwn());
  TC_RETURN_IF_ERROR(Annotate("global", global.status()));
  TC_ASSIGN_OR_RETURN(const Assignment* assignment, Assign(global));
  proposal().match =
      Combine(Combine(proposal().match, OutFingerprint({&global, 1})),
              assignment->fingerprint);
  proposal().evidence = [&global, assignment] {
    return DescribeLayouts(global, *assignment, /*with_shapes=*/true);
  };
  const Fingerprint key =
      Combine(Combine(run_.KeyOfOwn("declared"), IndexOf(global).fingerprint),
              proposal().match);
  return call_.context().Memo<Route>(
      key, [&] { return PlanDeclared(global, *assignment); });
}

absl::StatusOr<Route> ReshardCall::PlanDeclared(
    const Tree& global, const Assignment& assignment) const {
  const Tree both[] = {tree_, global};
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
    TC_ASSIGN_OR_RETURN(const auto task, TaskFor(*whole, *ends, pool));
    const absl::Status fits =
        CheckPart(part, whole->dtype(), *task->src, call_.rank());
    if (fits.ok()) return task;
    return absl::InvalidArgumentError(
        absl::StrCat("of a global ", whole->ToString(), " under ",
                     ends->src.ToString(), ", this rank ", fits.message()));
  };
  return Route::Make(tree_, alignment, 0, task_of, call_.topology());
}

// Equal claims of all ranks prove that they have the same layouts. Otherwise it
// takes one more round to know, once all have seen the whole tree.
void ReshardCall::ClaimLayouts(bool own_tree_is_reference) {
  if (!proposal().verdict.ok()) return;
  if (!HasFunction()) {
    proposal().verdict.Update(src_.data().status);
    proposal().verdict.Update(dst_.data().status);
    claim_ = Combine(src_.data().fingerprint, dst_.data().fingerprint);
  } else if (own_tree_is_reference) {
    const std::optional<Fingerprint> plain = FingerprintIfPlain(tree_);
    if (plain && Assign(tree_).ok()) {
      claim_ = Combine(*plain, evaluated_->fingerprint);
    }
  }
  if (claim_) {
    proposal().statement.extra = {reinterpret_cast<const std::byte*>(&*claim_),
                                  sizeof *claim_};
  }
}

bool ReshardCall::ClaimsAgree() const {
  for (int rank = 0; rank < call_.size(); ++rank) {
    ByteReader in(run_.agreement()[rank].parts[Part::kExtra].bytes());
    if (in.Fixed<Fingerprint>() != claim_ || !in.done()) return false;
  }
  return true;
}

absl::Status ReshardCall::AgreeOnLayouts(
    const Tree& reference, const absl::StatusOr<const Assignment*>& assigned) {
  Proposal layouts;
  layouts.verdict = assigned.status();
  if (assigned.ok()) layouts.match = (*assigned)->fingerprint;
  layouts.evidence = [&] {
    return DescribeLayouts(reference, **assigned, /*with_shapes=*/false);
  };
  return Agreement(call_).Reach(layouts);
}

// Plain values stay on their rank, so each is shown as a bool.
absl::Status ReshardCall::ShowParts() {
  TC_RETURN_IF_ERROR(run_.ReadOwn());
  if (IndexOf(tree_).values.empty()) {
    call_.context().input.Describe(proposal().statement);
    return absl::OkStatus();
  }
  const auto make = [&]() -> absl::StatusOr<KeptTree> {
    const Schema schema = SchemaOf(tree_);
    std::vector<Leaf> leaves(schema.leaves().begin(), schema.leaves().end());
    for (LeafRef ref : IndexOf(tree_).values) leaves[ref.index] = false;
    return KeptTree{schema.WithLeaves(std::move(leaves))};
  };
  TC_ASSIGN_OR_RETURN(
      const KeptTree* skeleton,
      call_.context().Memo<KeptTree>(run_.KeyOfOwn("skeleton"), make));
  Statement& statement = proposal().statement;
  call_.context().input.Describe(statement);
  statement.structure = &TreeAccess::shared_structure(skeleton->tree);
  EncodeValues(skeleton->tree, markers_);
  statement.values = markers_.bytes();
  return absl::OkStatus();
}

absl::StatusOr<Tree> ReshardCall::RunInferred() {
  proposal().Require([&] { return ShowParts(); });
  ClaimLayouts(/*own_tree_is_reference=*/true);
  TC_RETURN_IF_ERROR(run_.Agree());

  Fingerprint key = run_.KeyOfOwn("reference");
  for (int rank = 0; rank < call_.size(); ++rank) {
    key = Combine(key, run_.KeyOfShown("", rank));
  }
  std::optional<Census> census;
  const auto take_census = [&]() -> absl::Status {
    if (census) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(
        census, Census::Take(run_.agreement(), call_.rank(), call_.size()));
    return absl::OkStatus();
  };
  TC_ASSIGN_OR_RETURN(
      const KeptTree* kept,
      call_.context().Memo<KeptTree>(key, [&]() -> absl::StatusOr<KeptTree> {
        TC_RETURN_IF_ERROR(take_census());
        return KeptTree{census->Reference()};
      }));
  const Tree& reference = kept->tree;

  const bool settled = ClaimsAgree();
  const absl::StatusOr<const Assignment*> assigned =
      settled && evaluated_ ? &*evaluated_ : Assign(reference);
  // The next round ends the notices, so the route comes first.
  absl::StatusOr<Route*> route = nullptr;
  if (assigned.ok()) {
    route = call_.context().Memo<Route>(
        Combine(key, (*assigned)->fingerprint), [&]() -> absl::StatusOr<Route> {
          TC_RETURN_IF_ERROR(take_census());
          return PlanInferred(*census, reference, **assigned);
        });
  }
  TC_RETURN_IF_ERROR(settled ? assigned.status()
                             : AgreeOnLayouts(reference, assigned));
  TC_RETURN_IF_ERROR(route.status());
  return run_.RunLearned(**route, tree_);
}

absl::StatusOr<Route> ReshardCall::PlanInferred(
    const Census& census, const Tree& reference,
    const Assignment& assignment) const {
  ShardingPool pool;
  const auto task_of =
      [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
    const auto& ends = assignment.leaves[leaf];
    if (!ends) return std::nullopt;
    TC_ASSIGN_OR_RETURN(
        const Tensor whole,
        census.Infer(leaf, *reference.leaves()[leaf].get_if<Tensor>(),
                     ends->src, pool));
    return TaskFor(whole, *ends, pool);
  };
  return Route::Make(tree_, census.alignment(), call_.rank(), task_of,
                     call_.topology());
}

absl::StatusOr<Tree> ReshardCall::RunFromRoot(int root,
                                              const Layout& fallback) {
  fallback_ = &fallback;
  proposal().terms.Add("root", root);
  proposal().Require([&] { return run_.ShowFromRoot(root); });
  ClaimLayouts(/*own_tree_is_reference=*/false);
  TC_RETURN_IF_ERROR(run_.Agree());

  Schema shown;
  if (call_.rank() != root) {
    TC_ASSIGN_OR_RETURN(shown, run_.agreement().SchemaOf(root));
  }
  const Tree& whole = call_.rank() == root ? tree_ : shown;
  const Fingerprint key = run_.KeyOfShown("from the root", root);
  const absl::StatusOr<const Assignment*> assigned = Assign(whole);
  TC_RETURN_IF_ERROR(ClaimsAgree() ? assigned.status()
                                   : AgreeOnLayouts(whole, assigned));
  const auto plan = [&] {
    ShardingPool pool;
    const auto task_of =
        [&](uint32_t leaf) -> absl::StatusOr<std::optional<BoxTask>> {
      const auto& ends = (*assigned)->leaves[leaf];
      if (!ends) return std::nullopt;
      return TaskFor(*whole.leaves()[leaf].get_if<Tensor>(), *ends, pool);
    };
    return Route::Make(whole, task_of, call_.topology());
  };
  TC_ASSIGN_OR_RETURN(const Route* route,
                      call_.context().Memo<Route>(
                          Combine(key, (*assigned)->fingerprint), plan));
  return run_.RunLearned(*route, whole);
}

}  // namespace treecomm::internal
