// Gathers the trees of one data exchange into tables, beside the plan that
// refers to them. The trees must outlive it. A call has one at a time.

#ifndef TREECOMM_CORE_RUNTIME_EXCHANGE_H_
#define TREECOMM_CORE_RUNTIME_EXCHANGE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

class Exchange {
 public:
  explicit Exchange(Call& call)
      : call_(call),
        inputs_(call.context().inputs),
        outputs_(call.context().outputs) {
    inputs_.clear();
    outputs_.clear();
  }

  Plan& plan() { return plan_; }
  std::vector<const Tensor*>& inputs() { return inputs_; }
  std::vector<const Tensor*>& outputs() { return outputs_; }

  // The tensors of a tree on the device, whole and in canonical order.
  Pieces Read(const Tree& tree) { return Add(Space::kInput, tree, inputs_); }
  Pieces Write(const Tree& tree) { return Add(Space::kOutput, tree, outputs_); }

  absl::Status Run() { return Run(plan_); }
  absl::Status Run(const Plan& plan, absl::Span<const double> weights = {}) {
    return call_.context().executor.Run(call_, plan,
                                        {inputs_, outputs_, weights});
  }

 private:
  static Pieces Add(Space space, const Tree& tree,
                    std::vector<const Tensor*>& table) {
    const auto first = static_cast<uint32_t>(table.size());
    AppendTensors(tree, table);
    return WholePieces(space, table, first, table.size() - first);
  }

  Call& call_;
  std::vector<const Tensor*>& inputs_;
  std::vector<const Tensor*>& outputs_;
  Plan plan_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_EXCHANGE_H_
