// Runs plans on actual tensors. An operand whose pieces lie in a row is used
// in place. Any other goes through staging, which every round reuses, unless
// the transport takes it as it is.

#ifndef TREECOMM_CORE_EXEC_EXECUTOR_H_
#define TREECOMM_CORE_EXEC_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/exec/folding_receive.h"
#include "treecomm/core/exec/scattered_pieces.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

// A plan, and the tensors on the communicator's device that its pieces name.
struct BoundPlan {
  const Plan* plan;
  TensorTable inputs;
  TensorTable outputs;

  // For each team, the weight of each rank in a mean. Empty if all are 1.
  absl::Span<const double> weights = {};
  // Whether each output is an input too, or memory that this call allocated.
  bool has_new_outputs = false;
};

// References that keep memory alive.
using Owners = std::vector<std::shared_ptr<const void>>;

// Is told how many bytes of messages and copies are done: at the start, and
// after each round. Its error is fatal.
using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

// The batches of some plans with every address fixed, to run many times.
struct Recording {
  // A batch for the device or for the transport, or else a call of `progress`.
  struct Step {
    std::string_view phase;
    std::unique_ptr<PreparedBatch> batch;
    std::vector<Transfer> transfers;
    Stats less_padding = {};
    int64_t done_bytes = 0;
  };

  // Never allocates, except that the small buffers of scattered transfers may
  // grow. Any error is fatal.
  absl::Status Run(CallContext& call) const;

  std::vector<Step> steps;
  Progress progress;
  int64_t total_bytes = 0;
  // What the transfers point at.
  std::list<ScatteredPieces> scattered;
  std::list<FoldingReceive> folding;
  // Of all the memory that the steps touch.
  std::shared_ptr<Owners> owners = std::make_shared<Owners>();
};

// Readies the weighted sources of a mean, and returns its divisor. Those of
// weight zero are dropped.
double NormalizeWeights(std::vector<ReduceSource>& sources);

// It keeps its vectors between runs, so that a repeated call allocates none.
class Executor {
 public:
  // Runs the plans in order, with one staging and one scratch buffer between
  // them. With a `recording`, adds their batches to that instead. Any error is
  // fatal.
  absl::Status Run(CallContext& call, absl::Span<const BoundPlan> plans,
                   Recording* recording = nullptr,
                   const Progress* progress = nullptr);

 private:
  class Pass;

  // Where an operand is: at `direct`, or else at `offset` in staging.
  struct Place {
    std::byte* direct = nullptr;  // In a tensor. If null, `offset` counts.
    int64_t offset = 0;           // In the staging.
    bool copied = false;          // False for the plan's own scratch.
    bool scattered = false;       // If so, nothing else counts.
  };

  // Objects that stay where they are, for a round's transfers to point at.
  template <typename T>
  struct Reused {
    T& Next() {
      if (spare.empty()) spare.emplace_back();
      used.splice(used.end(), spare, spare.begin());
      return used.back();
    }
    void Clear() { spare.splice(spare.begin(), used); }

    std::list<T> used;
    std::list<T> spare;
  };

  std::vector<Place> places_;
  CopyBatch before_;  // Runs before a round's messages,
  CopyBatch after_;   // after them,
  CopyBatch last_;    // and after its reductions.
  ReduceBatch reductions_;
  std::vector<ReduceSource> sources_;
  std::vector<Transfer> transfers_;
  Reused<ScatteredPieces> scattered_;
  Reused<FoldingReceive> folding_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_EXECUTOR_H_
