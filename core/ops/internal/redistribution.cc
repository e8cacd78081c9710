#include "treecomm/core/ops/internal/redistribution.h"

#include <numeric>
#include <utility>

#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/box_view.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

absl::StatusOr<Redistribution> Redistribution::Make(const Tree& own,
                                                    TaskOf task_of,
                                                    const Topology& topology) {
  std::vector<int32_t> own_leaves(own.leaves().size());
  std::iota(own_leaves.begin(), own_leaves.end(), 0);
  return Make(own, TreeAccess::shared_structure(own), std::move(own_leaves),
              task_of, topology);
}

absl::StatusOr<Redistribution> Redistribution::Make(const Tree& own,
                                                    const Alignment& alignment,
                                                    size_t index,
                                                    TaskOf task_of,
                                                    const Topology& topology) {
  std::vector<int32_t> own_leaves(alignment.structure()->root().num_leaves);
  for (uint32_t leaf = 0; leaf < own_leaves.size(); ++leaf) {
    own_leaves[leaf] = alignment.IndexAt(leaf, index);
  }
  return Make(own, alignment.structure(), std::move(own_leaves), task_of,
              topology);
}

absl::StatusOr<Redistribution> Redistribution::Make(
    const Tree& own, const StructurePtr& structure,
    std::vector<int32_t> own_leaves, TaskOf task_of, const Topology& topology) {
  TC_RETURN_IF_ERROR(structure->status());
  Redistribution made;
  made.own_leaves_ = std::move(own_leaves);

  // A tensor that passes through is one that only this rank has and needs.
  const Layout here = Layout::Replicated(Mesh({1}, {topology.rank}));
  ShardingPool staying;
  std::vector<BoxTask> tasks;
  std::vector<uint32_t> tensors;
  for (uint32_t leaf : structure->index().leaves) {
    absl::StatusOr<std::optional<BoxTask>> task = task_of(leaf);
    if (!task.ok()) {
      return Annotate("at " + PathToString(structure->PathOfLeaf(leaf)),
                      task.status());
    }
    if (const Tensor* tensor = made.SourceOf(own, leaf); tensor && !*task) {
      TC_ASSIGN_OR_RETURN(const Sharding* sharding,
                          staying.Get(here, tensor->shape()));
      *task = BoxTask{tensor->dtype(), sharding, sharding};
    }
    if (!*task) continue;
    tasks.push_back(**task);
    tensors.push_back(leaf);
  }
  made.plan_ = PlanBoxes(tasks, topology);
  if (made.plan_.gains_if_uncut) {
    made.uncut_exchange_ = PlanBoxes(tasks, topology, /*uncut=*/true).exchange;
  }

  std::vector<Leaf> leaves(made.own_leaves_.size());
  made.stays_.resize(own.leaves().size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (const int32_t from = made.own_leaves_[tensors[i]]; from != kNone) {
      made.stays_[from] = made.plan_.results[i].view.has_value();
    }
    TC_ASSIGN_OR_RETURN(
        leaves[tensors[i]],
        Tensor::Spec(tasks[i].dtype, made.plan_.results[i].shape));
  }
  StructurePtr retyped = Retype(structure, [&](uint32_t leaf, LeafType) {
    const int32_t from = made.own_leaves_[leaf];
    const bool passes = leaves[leaf].is_null() && from != kNone;
    return LeafType::Of(passes ? own.leaves()[from] : leaves[leaf]);
  });
  made.result_ = TreeAccess::Make(std::move(retyped), std::move(leaves));
  return made;
}

const Tensor* Redistribution::SourceOf(const Tree& own, uint32_t leaf) const {
  const int32_t from = own_leaves_[leaf];
  return from == kNone ? nullptr : own.leaves()[from].get_if<Tensor>();
}

// The executor skips a move whose ends are the same memory.
void Redistribution::ShareInputs(const Tree& own, bool keeps_strides,
                                 Tree& result) const {
  const BoxPlan::Result* planned = plan_.results.data();
  for (LeafRef ref : IndexOf(result).tensors) {
    const std::optional<uint32_t> box = planned++->view;
    const Tensor* input = SourceOf(own, ref.index);
    if (!box || input == nullptr) continue;
    Tensor& tensor = TensorAt(result, ref);
    if (*box == Piece::kWhole) {
      if (keeps_strides || input->is_contiguous()) tensor = *input;
    } else if (const BoxView view(*input, &plan_.exchange.boxes[*box]);
               view.is_contiguous()) {
      TensorAccess::BindWithin(tensor, view.data(), *input);
    }
  }
}

absl::Status Redistribution::Bind(Call& call, const Tree& own,
                                  const ResultOptions& options) const {
  Work& work = call.work();
  TC_ASSIGN_OR_RETURN(const Tree* source, work.OnDevice(call, own));
  Schema schema = result_;
  for (LeafRef ref : IndexOf(schema).values) {
    TreeAccess::leaves(schema)[ref.index] =
        own.leaves()[own_leaves_[ref.index]];
  }
  if (options.in_place) {
    TC_ASSIGN_OR_RETURN(source,
                        work.SetAside(call, *source, *options.out, stays_));
  } else if (options.out == nullptr && !options.copy) {
    ShareInputs(*source, options.keeps_strides, schema);
  }
  const Tree& result = work.AddResult(std::move(schema));
  AppendTensors(result, work.outputs());
  for (LeafRef ref : IndexOf(result).tensors) {
    work.inputs().push_back(SourceOf(*source, ref.index));
  }
  const bool uncut = plan_.gains_if_uncut && call.uncut();
  for (const Plan* plan :
       {&plan_.fill, uncut ? &uncut_exchange_ : &plan_.exchange,
        &plan_.scale}) {
    work.AddCachedPlan(*plan);
  }
  return absl::OkStatus();
}

int64_t Redistribution::Footprint() const {
  return plan_.Footprint() + uncut_exchange_.Footprint() + FootprintOf(result_);
}

}  // namespace treecomm::internal
