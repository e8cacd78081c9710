// All that a call has left to do once the ranks have agreed: its results, and
// the copies and messages that fill them.
//
//   const Tree& result = work.AddResult(schema);
//   PlanRecv(work.Write(result), peer, rounds, topology, work.plan());
//
// An operation only describes the work. Results get their memory, and an `out`
// is written, when it is run or kept. It then goes in three steps: inputs that
// an `out` would overwrite are set aside, local copies are made, and the plans
// run. Trees that are passed by reference must last until then. Kept work owns
// all the memory that it touches.

#ifndef TREECOMM_CORE_EXEC_WORK_H_
#define TREECOMM_CORE_EXEC_WORK_H_

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/exec/executor.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

class Work {
 public:
  // Result i goes into `outs[i]`, which the caller checks before the work runs.
  // With no outs, results get new memory.
  void SetOuts(absl::Span<const Tree> outs) { outs_ = outs; }
  bool has_outs() const { return !outs_.empty(); }

  // Each adds the next result. The reference lasts until another is added, and
  // those to its tensors until the end.
  //
  // One that the plans fill. Tensors that are not specs keep their memory,
  // unless there is an `out`.
  const Tree& AddResult(Schema schema);
  // One that has contiguous memory. An `out` gets a copy of what that holds, as
  // does new memory with `copy`.
  const Tree& AddAllocatedResult(Tree tree, bool copy = false);
  // One with the elements of `source`, which is on the device. It shares the
  // contiguous tensors, unless `copy` is set or there is an `out`.
  const Tree& AddLocalResult(const Tree& source, bool copy);
  // The results serve only to check other ranks' outs. Then `nulls` null trees
  // take their place.
  void DiscardResults(size_t nulls = 0) { nulls_for_results_ = nulls; }
  std::vector<Tree>& results() { return results_; }

  // `tree` itself, or else a copy of it whose host tensors are uploaded.
  absl::StatusOr<const Tree*> OnDevice(CallContext& call, const Tree& tree);

  // `tree`, with a copy in place of each tensor that is also one of `out`.
  // `stays`, unless empty, marks the leaves that nothing will overwrite.
  absl::StatusOr<const Tree*> SetAside(CallContext& call, const Tree& tree,
                                       const Tree& out,
                                       const std::vector<bool>& stays = {});

  // The tensors that the plans' pieces name. Read and Write append those of a
  // tree, in canonical order, and return a piece for each.
  std::vector<const Tensor*>& inputs() { return exchange_.inputs; }
  std::vector<const Tensor*>& outputs() { return exchange_.outputs; }
  Pieces Read(const Tree& tree);
  Pieces Write(const Tree& tree);

  // Adds an output that is Tensor::Slice of output `whole`, once that has
  // memory. Returns its index.
  uint32_t AddSliceOfOutput(uint32_t whole, int dim, Interval rows,
                            int64_t step);

  // For an all-gather of equal sizes into new results: puts the ranks' copies
  // of each large tensor side by side, so that one transfer fills them. Returns
  // the `joined` of PlanAllGather. A failure is fatal.
  absl::StatusOr<Pieces> AllocateSideBySide(CallContext& call,
                                            absl::Span<const Pieces> pieces);

  // A plan that is made for this call. Cached ones follow it, and must last
  // until the work is run or kept, as must `weights` and `progress`.
  Plan& plan() { return Use(exchange_).plan; }
  void AddCachedPlan(const Plan& plan);
  void SetWeights(absl::Span<const double> weights) { weights_ = weights; }
  void SetProgress(const Progress* progress) { progress_ = progress; }

  // Runs what has been added or, with a `recording`, keeps it there. More may
  // be added afterwards. Any error is fatal.
  absl::Status Run(CallContext& call, Executor& executor,
                   Recording* recording = nullptr);

  // Makes it as new, but for the capacity of its vectors.
  void Clear();

 private:
  struct Step {
    void AddCopy(const Tensor& from, const Tensor& to);

    Plan plan;
    std::vector<const Tensor*> inputs;
    std::vector<const Tensor*> outputs;
  };

  struct Slice {
    const Tensor* whole;
    int dim;
    Interval rows;
    int64_t step;
    Tensor view = {};
  };

  Step& Use(Step& step) {
    has_steps_ = true;
    return step;
  }
  absl::Status GiveResultsMemory(CallContext& call);
  void ClearSteps();
  void ClearPlans();

  absl::Span<const Tree> outs_;
  std::vector<Tree> results_;
  std::vector<uint32_t> results_without_memory_;
  std::optional<size_t> nulls_for_results_;
  std::list<Tree> temporaries_;
  std::list<Slice> slices_;

  bool has_steps_ = false;
  Step set_aside_;
  Step copies_;
  Step exchange_;
  absl::InlinedVector<const Plan*, 3> cached_plans_;
  absl::Span<const double> weights_;
  const Progress* progress_ = nullptr;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_EXEC_WORK_H_
