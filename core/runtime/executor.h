// Runs a plan on actual tensors. An operand whose pieces lie in a row is used
// in place. Any other goes through staging, which every round reuses.

#ifndef TREECOMM_CORE_RUNTIME_EXECUTOR_H_
#define TREECOMM_CORE_RUNTIME_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

class Call;

// The tensors are on the communicator's device.
struct Bindings {
  TensorTable inputs;
  TensorTable outputs;
  // Each rank's weight in a mean. Empty if all are 1.
  absl::Span<const double> weights = {};
};

// Readies the weighted sources of a mean, and returns its divisor. Those of
// weight zero are dropped.
double NormalizeWeights(std::vector<ReduceSource>& sources);

// It keeps its buffers between plans.
class Executor {
 public:
  // Records the steps instead if the call is preparing. Any error is fatal.
  absl::Status Run(Call& call, const Plan& plan, const Bindings& bindings);

 private:
  class Pass;

  // Where an operand is: at `direct`, or else at `offset` in staging.
  struct Place {
    std::byte* direct;
    int64_t offset;
  };

  std::vector<Place> places_;
  CopyBatch before_;
  CopyBatch after_;
  CopyBatch last_;
  ReduceBatch reductions_;
  std::vector<ReduceSource> sources_;
  std::vector<Transfer> transfers_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_EXECUTOR_H_
