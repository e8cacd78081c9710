// A broadcast into `out` trees in which several leaves are one tensor.
//
// Each rank lists its ties in its slot. If there are any, the root confirms in
// one more round that its input has them too. Such a tensor then travels once,
// and ranks that keep its leaves apart copy it.

#ifndef TREECOMM_CORE_OPS_INTERNAL_TIED_OUTS_H_
#define TREECOMM_CORE_OPS_INTERNAL_TIED_OUTS_H_

#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/protocol/agreement.h"
#include "treecomm/core/protocol/out_checks.h"
#include "treecomm/core/runtime/call.h"

namespace treecomm::internal {

class TiedOuts {
 public:
  // CheckOut that allows ties, and puts them in the slot.
  absl::Status Propose(Call& call, const Tree& out, const Tree* input,
                       Proposal& proposal);

  // Reads the ranks' ties. `source` is the root's input, and null elsewhere.
  absl::Status Collect(Call& call, Agreement& agreement, const Tree* source);

  // Takes the repeats out of the result's `pieces`. On a rank that receives, it
  // adds the copies that fill them. This must last until the work has run.
  void LeaveOutRepeats(Pieces& pieces, bool receives, Work& work);

 private:
  std::vector<Tie> own_;
  std::vector<Tie> all_;
  Plan copies_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_OPS_INTERNAL_TIED_OUTS_H_
