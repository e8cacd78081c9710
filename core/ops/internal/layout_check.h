// Gives each leaf its pair of layouts, and makes sure that all ranks gave it
// the same pair. That is free if they pass equal Layouts. Otherwise it takes
// one more round, once every rank knows the whole tree.

#ifndef TREECOMM_CORE_OPS_INTERNAL_LAYOUT_CHECK_H_
#define TREECOMM_CORE_OPS_INTERNAL_LAYOUT_CHECK_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

class LayoutCheck {
 public:
  // A leaf that `dst` does not reach gets `fallback`, if there is one.
  LayoutCheck(Call& call, const Layouts& src, const Layouts& dst,
              const Layout* fallback = nullptr)
      : call_(call), src_(src), dst_(dst), fallback_(fallback) {}

  // The layouts of the leaves of `whole`, on this rank. They last for the call,
  // or until this is next called.
  absl::StatusOr<const Assignment*> Assign(const Tree& whole);

  // Sends a fingerprint of this rank's layouts, if it can make one. Layouts
  // that are functions need a tree for that: `own`, unless it is null.
  absl::Status Propose(const Tree* own, Proposal& proposal);

  // Assign, without calling a function twice for a leaf.
  absl::StatusOr<const Assignment*> AssignAfter(const Agreement& agreement,
                                                const Tree& whole);

  // Fails on all ranks unless what AssignAfter gave is OK and equal on all. It
  // may exchange slots, which ends the agreement's.
  absl::Status Confirm(const Tree& whole,
                       const absl::StatusOr<const Assignment*>& assigned);

 private:
  bool HasFunction() const;

  Call& call_;
  const Layouts& src_;
  const Layouts& dst_;
  const Layout* const fallback_;
  std::optional<Assignment> evaluated_;  // What functions last gave.
  std::optional<Fingerprint> sent_;
  bool all_sent_the_same_ = false;
};

// A tree that describes each leaf's layouts, for Proposal::describe.
Tree DescribeLayouts(const Tree& whole, const Assignment& assignment,
                     bool with_shapes);

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_LAYOUT_CHECK_H_
