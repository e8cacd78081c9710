#include "treecomm/core/exec/work.h"

#include <cstddef>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

Pieces AppendWhole(Space space, const Tree& tree,
                   std::vector<const Tensor*>& table) {
  const auto first = static_cast<uint32_t>(table.size());
  AppendTensors(tree, table);
  return WholePieces(space, table, first, table.size() - first);
}

}  // namespace

void Work::Step::AddCopy(const Tensor& from, const Tensor& to) {
  const int64_t bytes = from.num_bytes();
  if (bytes == 0) return;
  const auto index = static_cast<uint32_t>(inputs.size());
  inputs.push_back(&from);
  outputs.push_back(&to);
  plan.moves.push_back({{Space::kInput, index, Piece::kWhole, 0, bytes},
                        {Space::kOutput, index, Piece::kWhole, 0, bytes}});
}

const Tree& Work::AddResult(Schema schema) {
  results_without_memory_.push_back(results_.size());
  return results_.emplace_back(std::move(schema));
}

const Tree& Work::AddAllocatedResult(Tree tree, bool copy) {
  if (!has_outs() && !copy) return results_.emplace_back(std::move(tree));
  return AddLocalResult(temporaries_.emplace_back(std::move(tree)), true);
}

const Tree& Work::AddLocalResult(const Tree& source, bool copy) {
  const Tree* const out = has_outs() ? &outs_[results_.size()] : nullptr;
  AddResult(source);
  Tree& result = results_.back();
  const std::vector<LeafRef>& tensors = IndexOf(source).tensors;
  // An `out` that does not match is reported before anything runs.
  if (out != nullptr && IndexOf(*out).tensors.size() != tensors.size()) {
    return result;
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& from = TensorAt(source, tensors[i]);
    Tensor& to = TensorAt(result, tensors[i]);
    if (out != nullptr) {
      if (TensorAt(*out, IndexOf(*out).tensors[i]).data() == from.data())
        continue;
    } else {
      if (!copy && from.is_contiguous()) continue;
      to = TensorAccess::SpecOf(from);
    }
    Use(copies_).AddCopy(from, to);
  }
  return result;
}

absl::StatusOr<const Tree*> Work::OnDevice(CallContext& call,
                                           const Tree& tree) {
  if (call.location().is_host()) return &tree;
  TC_ASSIGN_OR_RETURN(Tree uploaded, Upload(call, tree));
  return &temporaries_.emplace_back(std::move(uploaded));
}

absl::StatusOr<const Tree*> Work::SetAside(CallContext& call, const Tree& tree,
                                           const Tree& out,
                                           const std::vector<bool>& stays) {
  absl::flat_hash_set<const void*> written;
  for (LeafRef ref : IndexOf(out).tensors) {
    const Tensor& tensor = TensorAt(out, ref);
    if (tensor.num_bytes() > 0) written.insert(tensor.data());
  }
  Tree& safe = temporaries_.emplace_back(tree);
  for (LeafRef ref : IndexOf(safe).tensors) {
    Tensor& tensor = TensorAt(safe, ref);
    if (!stays.empty() && stays[ref.index]) continue;
    if (!written.contains(tensor.data())) continue;
    tensor = TensorAccess::SpecOf(tensor);
    Use(set_aside_).AddCopy(TensorAt(tree, ref), tensor);
  }
  TC_RETURN_IF_ERROR(AllocateSpecs(call, safe));
  return &safe;
}

Pieces Work::Read(const Tree& tree) {
  return AppendWhole(Space::kInput, tree, exchange_.inputs);
}

Pieces Work::Write(const Tree& tree) {
  return AppendWhole(Space::kOutput, tree, exchange_.outputs);
}

uint32_t Work::AddSliceOfOutput(uint32_t whole, int dim, Interval rows,
                                int64_t step) {
  has_steps_ = true;
  slices_.push_back({outputs()[whole], dim, rows, step});
  outputs().push_back(&slices_.back().view);
  return outputs().size() - 1;
}

absl::StatusOr<Pieces> Work::AllocateSideBySide(
    CallContext& call, absl::Span<const Pieces> pieces) {
  Pieces joined;
  for (size_t i = 0; i < pieces[call.rank()].size(); ++i) {
    const Piece& own = pieces[call.rank()][i];
    if (own.bytes < call.topology().traits.direct_bytes) {
      joined.push_back(Piece::Padding(own.bytes));
      continue;
    }
    // If this rank's result shares its input, its own place is only a filler.
    const Tensor& result = *inputs()[own.tensor];
    if (result.location().kind == Location::Kind::kNowhere) {
      outputs().push_back(&result);
      joined.push_back(
          WholePieces(Space::kOutput, outputs(), outputs().size() - 1, 1)[0]);
    } else {
      joined.push_back(
          Write(temporaries_.emplace_back(TensorAccess::SpecOf(result)))[0]);
    }
    TC_ASSIGN_OR_RETURN(const Buffer block,
                        call.Allocate(own.bytes * call.size()));
    for (int rank = 0; rank < call.size(); ++rank) {
      const Piece& place = rank == call.rank() ? joined[i] : pieces[rank][i];
      TensorAccess::Bind(const_cast<Tensor&>(*outputs()[place.tensor]),
                         block.get() + rank * own.bytes, call.location(),
                         block);
    }
  }
  return joined;
}

void Work::AddCachedPlan(const Plan& plan) {
  has_steps_ = true;
  if (!plan.empty()) cached_plans_.push_back(&plan);
}

absl::Status Work::GiveResultsMemory(CallContext& call) {
  for (uint32_t index : results_without_memory_) {
    Tree& result = results_[index];
    if (!has_outs()) {
      TC_RETURN_IF_ERROR(AllocateSpecs(call, result));
      continue;
    }
    const LeafRef* from = IndexOf(outs_[index]).tensors.data();
    for (LeafRef to : IndexOf(result).tensors) {
      TensorAt(result, to) = TensorAt(outs_[index], *from++);
    }
  }
  return absl::OkStatus();
}

absl::Status Work::Run(CallContext& call, Executor& executor,
                       Recording* recording) {
  if (nulls_for_results_) {
    results_.assign(*nulls_for_results_, Tree());
  } else if (!results_without_memory_.empty()) {
    TC_RETURN_IF_ERROR(GiveResultsMemory(call));
  }
  absl::Status status;
  if (has_steps_) {
    for (auto& [whole, dim, rows, step, view] : slices_) {
      TC_ASSIGN_OR_RETURN(
          view, call.Fatal(whole->Slice(dim, rows.start, rows.size, step)));
    }
    absl::InlinedVector<BoundPlan, 6> plans;
    for (const Step* step : {&set_aside_, &copies_, &exchange_}) {
      if (step->plan.empty()) continue;
      plans.push_back(
          {&step->plan, step->inputs, step->outputs, weights_, !has_outs()});
    }
    for (const Plan* plan : cached_plans_) {
      plans.push_back(
          {plan, exchange_.inputs, exchange_.outputs, weights_, !has_outs()});
    }
    if (!plans.empty() || progress_ != nullptr) {
      status = executor.Run(call, plans, recording, progress_);
    }
  }
  ClearSteps();
  return status;
}

void Work::ClearSteps() {
  results_without_memory_.clear();
  exchange_.inputs.clear();
  exchange_.outputs.clear();
  weights_ = {};
  progress_ = nullptr;
  if (std::exchange(has_steps_, false)) ClearPlans();
}

// Out of line, to keep ClearSteps short for a call that had no plan.
[[gnu::noinline]] void Work::ClearPlans() {
  set_aside_ = {};
  copies_ = {};
  exchange_.plan = {};
  cached_plans_.clear();
  slices_.clear();
}

void Work::Clear() {
  ClearSteps();
  outs_ = {};
  results_.clear();
  nulls_for_results_.reset();
  temporaries_.clear();
}

}  // namespace treecomm::internal
