// The call behind Reshard, Distribute, Collect and CallSharded. Global shapes
// are declared, or are those of a root's tree, or follow from all ranks' parts.

#ifndef TREECOMM_CORE_OPS_RESHARD_CALL_H_
#define TREECOMM_CORE_OPS_RESHARD_CALL_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/core/ops/census.h"
#include "treecomm/core/ops/route_call.h"

namespace treecomm::internal {

class ReshardCall {
 public:
  ReshardCall(Call& call, const Tree& tree, const Layouts& src,
              const Layouts& dst, const Delivery& delivery)
      : call_(call),
        tree_(tree),
        src_(src),
        dst_(dst),
        run_(call, tree, delivery) {}

  // For an operation's own terms, and its verdict on its own options.
  Proposal& proposal() { return run_.proposal(); }

  // `global` may be null.
  absl::StatusOr<Tree> Run(const Tree* global);

  // A leaf that `dst` does not reach gets `fallback`.
  absl::StatusOr<Tree> RunFromRoot(int root, const Layout& fallback);

 private:
  absl::StatusOr<const Assignment*> Assign(const Tree& reference);

  absl::StatusOr<Route*> DeclaredRoute(const Tree& global);
  absl::StatusOr<Route> PlanDeclared(const Tree& global,
                                     const Assignment& assignment) const;

  absl::StatusOr<Tree> RunInferred();
  absl::Status ShowParts();
  absl::StatusOr<Route> PlanInferred(const Census& census,
                                     const Tree& reference,
                                     const Assignment& assignment) const;

  bool HasFunction() const;
  void ClaimLayouts(bool own_tree_is_reference);
  bool ClaimsAgree() const;
  absl::Status AgreeOnLayouts(
      const Tree& reference, const absl::StatusOr<const Assignment*>& assigned);

  Call& call_;
  const Tree& tree_;
  const Layouts& src_;
  const Layouts& dst_;
  const Layout* fallback_ = nullptr;
  RouteCall run_;

  std::optional<Assignment> evaluated_;  // What functions last gave.
  std::optional<Fingerprint> claim_;
  ByteWriter markers_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_RESHARD_CALL_H_
