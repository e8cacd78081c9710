#include "treecomm/core/ops/route.h"

#include <numeric>
#include <utility>

#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/piece_view.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tensor/overlap.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {

absl::StatusOr<Route> Route::Make(const Tree& own, TaskOf task_of,
                                  const Topology& topology) {
  std::vector<int32_t> own_leaves(own.leaves().size());
  std::iota(own_leaves.begin(), own_leaves.end(), 0);
  return Make(own, TreeAccess::shared_structure(own), std::move(own_leaves),
              task_of, topology);
}

absl::StatusOr<Route> Route::Make(const Tree& own, const Alignment& alignment,
                                  size_t index, TaskOf task_of,
                                  const Topology& topology) {
  std::vector<int32_t> own_leaves(alignment.structure()->root().num_leaves);
  for (uint32_t leaf = 0; leaf < own_leaves.size(); ++leaf) {
    own_leaves[leaf] = alignment.IndexAt(leaf, index);
  }
  return Make(own, alignment.structure(), std::move(own_leaves), task_of,
              topology);
}

absl::StatusOr<Route> Route::Make(const Tree& own,
                                  const StructurePtr& structure,
                                  std::vector<int32_t> own_leaves,
                                  TaskOf task_of, const Topology& topology) {
  TC_RETURN_IF_ERROR(structure->status());
  Route route;
  route.own_leaves_ = std::move(own_leaves);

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
    if (const Tensor* tensor = route.SourceOf(own, leaf); tensor && !*task) {
      TC_ASSIGN_OR_RETURN(const Sharding* sharding,
                          staying.Get(here, tensor->shape()));
      *task = BoxTask{tensor->dtype(), sharding, sharding};
    }
    if (!*task) continue;
    tasks.push_back(**task);
    tensors.push_back(leaf);
  }
  route.plan_ = PlanBoxes(tasks, topology);

  std::vector<Leaf> leaves(route.own_leaves_.size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    TC_ASSIGN_OR_RETURN(
        leaves[tensors[i]],
        Tensor::Spec(tasks[i].dtype, route.plan_.results[i].shape));
  }
  StructurePtr retyped = Retype(structure, [&](uint32_t leaf, LeafType) {
    const int32_t from = route.own_leaves_[leaf];
    const bool passes = leaves[leaf].is_null() && from != kNone;
    return LeafType::Of(passes ? own.leaves()[from] : leaves[leaf]);
  });
  route.result_ = TreeAccess::Make(std::move(retyped), std::move(leaves));
  return route;
}

const Tensor* Route::SourceOf(const Tree& own, uint32_t leaf) const {
  const int32_t from = own_leaves_[leaf];
  return from == kNone ? nullptr : own.leaves()[from].get_if<Tensor>();
}

// The executor skips a move whose ends are the same memory.
void Route::ShareInputs(const Tree& own, bool keeps_strides,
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

// An `out` may be its input, which must then be read from a copy.
absl::Status Route::SetAsideOverwritten(Call& call, const Tree& result,
                                        std::vector<const Tensor*>& inputs,
                                        Tree& copies) const {
  std::vector<size_t> positions;
  std::vector<Tree> overwritten;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& output = TensorAt(result, IndexOf(result).tensors[i]);
    if (inputs[i] == nullptr || output.num_bytes() == 0 ||
        plan_.results[i].view || !IsSameView(*inputs[i], output)) {
      continue;
    }
    positions.push_back(i);
    overwritten.emplace_back(*inputs[i]);
  }
  if (positions.empty()) return absl::OkStatus();
  TC_ASSIGN_OR_RETURN(copies, Keep(call, Tree::List(std::move(overwritten)),
                                   nullptr, /*copy=*/true));
  for (size_t i = 0; i < positions.size(); ++i) {
    inputs[positions[i]] = copies.leaves()[i].get_if<Tensor>();
  }
  return absl::OkStatus();
}

absl::StatusOr<Tree> Route::Run(Call& call, const Tree& own,
                                const Delivery& delivery) const {
  std::optional<Tree> uploaded;
  if (!call.location().is_host()) {
    TC_ASSIGN_OR_RETURN(uploaded, Upload(call, own));
  }
  const Tree& source = uploaded ? *uploaded : own;

  Tree result = result_;
  for (LeafRef ref : IndexOf(result).values) {
    TreeAccess::leaves(result)[ref.index] =
        own.leaves()[own_leaves_[ref.index]];
  }
  if (delivery.out == nullptr && !delivery.copy) {
    ShareInputs(source, delivery.keeps_strides, result);
  }
  TC_RETURN_IF_ERROR(GiveMemory(call, result, delivery.out));

  Exchange exchange(call);
  AppendTensors(result, exchange.outputs());
  for (LeafRef ref : IndexOf(result).tensors) {
    exchange.inputs().push_back(SourceOf(source, ref.index));
  }
  Tree copies;
  if (delivery.out != nullptr) {
    TC_RETURN_IF_ERROR(
        SetAsideOverwritten(call, result, exchange.inputs(), copies));
  }
  for (const Plan* plan : {&plan_.fill, &plan_.exchange, &plan_.scale}) {
    TC_RETURN_IF_ERROR(exchange.Run(*plan));
  }
  return result;
}

int64_t Route::Footprint() const {
  return plan_.Footprint() + FootprintOf(result_);
}

}  // namespace treecomm::internal
