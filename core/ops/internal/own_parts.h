// What one rank has and wants in a transfer: checked as far as it can be alone,
// and encoded as part_lists.h says.

#ifndef TREECOMM_CORE_OPS_INTERNAL_OWN_PARTS_H_
#define TREECOMM_CORE_OPS_INTERNAL_OWN_PARTS_H_

#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/ops/parts.h"
#include "treecomm/core/plan/transfer_plan.h"

namespace treecomm::internal {

class OwnParts {
 public:
  // The rest is valid only if this is OK.
  absl::Status Read(const Parts& have, const Parts& want, const Parts& fills,
                    const CallContext& call);

  ByteSpan roster() const { return roster_.bytes(); }
  ByteSpan kinds() const { return kinds_.bytes(); }

  // Lists of the tensors that the rank has and wants, and where those of each
  // entry of the roster start.
  const Tree& inputs() const { return inputs_; }
  const Tree& outputs() const { return outputs_; }
  absl::Span<const FirstParts> first_parts() const { return first_parts_; }

 private:
  ByteWriter roster_;
  ByteWriter kinds_;
  Tree inputs_;
  Tree outputs_;
  std::vector<FirstParts> first_parts_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_OWN_PARTS_H_
