#include "treecomm/core/runtime/executor.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "treecomm/core/base/float_mode.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/piece_view.h"

namespace treecomm::internal {

// One run of one plan. It visits the operands twice in the same order: to place
// them, which sizes the staging, and then to emit the batches.
class Executor::Pass {
 public:
  Pass(Executor& executor, Call& call, const Plan& plan,
       const Bindings& bindings)
      : e_(executor), call_(call), plan_(plan), bindings_(bindings) {}

  absl::Status Run() {
    TC_ASSIGN_OR_RETURN(scratch_, call_.Allocate(plan_.scratch_bytes));
    TC_ASSIGN_OR_RETURN(staging_, call_.Allocate(PlaceOperands()));
    absl::Status status = EmitRounds();
    if (call_.prepares()) {
      CollectOwners(*call_.program()->owners);
    } else if (!status.ok() || !call_.location().is_host()) {
      auto owners = std::make_shared<Owners>();
      CollectOwners(*owners);
      if (!status.ok()) call_.link().transport().Abandon(owners);
      call_.device().Retain(std::move(owners));
    }
    return status;
  }

 private:
  // Null for scratch, and for bytes that only hold a place.
  const Tensor* TensorOf(const Piece& piece) const {
    if (piece.space == Space::kOutput) return bindings_.outputs[piece.tensor];
    if (piece.space == Space::kInput) return bindings_.inputs[piece.tensor];
    return nullptr;
  }

  BoxView ViewOf(const Piece& piece, const Tensor& tensor) const {
    return {tensor,
            piece.box == Piece::kWhole ? nullptr : &plan_.boxes[piece.box]};
  }

  // Null unless the piece's bytes lie in a row.
  std::byte* AddressOf(const Piece& piece, const Tensor* tensor) const {
    if (tensor == nullptr) {
      return piece.space == Space::kScratch ? scratch_.get() + piece.offset
                                            : nullptr;
    }
    if (piece.box == Piece::kWhole) [[likely]] {
      return tensor->is_contiguous()
                 ? TensorAccess::data(*tensor) + piece.offset
                 : nullptr;
    }
    const BoxView view = ViewOf(piece, *tensor);
    return view.is_contiguous() ? view.data() + piece.offset : nullptr;
  }

  // Neighbours count as one buffer only within one allocation.
  std::byte* AddressOf(absl::Span<const Piece> pieces) const {
    const auto allocation = [&](const Tensor* tensor) -> const void* {
      if (tensor == nullptr) return scratch_.get();
      return tensor->owner() != nullptr ? tensor->owner().get() : tensor;
    };
    const Tensor* first = TensorOf(pieces[0]);
    std::byte* const start = AddressOf(pieces[0], first);
    if (start == nullptr) return nullptr;
    const void* const owner = allocation(first);
    const std::byte* end = start + pieces[0].bytes;
    for (const Piece& piece : pieces.subspan(1)) {
      const Tensor* tensor = TensorOf(piece);
      if (AddressOf(piece, tensor) != end || allocation(tensor) != owner) {
        return nullptr;
      }
      end += piece.bytes;
    }
    return start;
  }

  void PlaceOperand(Operand operand, DType dtype, int64_t& staged) {
    if (operand.count == 0) return;
    const absl::Span<const Piece> pieces = plan_.PiecesOf(operand);
    std::byte* direct = AddressOf(pieces);
    if ((reinterpret_cast<uintptr_t>(direct) & (DTypeSize(dtype) - 1)) != 0) {
      direct = nullptr;
    }
    e_.places_.push_back({direct, staged});
    if (direct != nullptr) return;
    for (const Piece& piece : pieces) staged += piece.bytes;
    staged = AlignUp(staged, kPackAlignment);
  }

  absl::Span<const FoldSource> SourcesOf(const Fold& fold) const {
    return {plan_.sources.data() + fold.first_source, fold.num_sources};
  }

  // Returns the size of the staging.
  int64_t PlaceOperands() {
    e_.places_.clear();
    int64_t most = 0;
    for (const Round& round : plan_.rounds) {
      int64_t staged = 0;
      for (const Message& message : round.messages) {
        PlaceOperand(message.src, message.dtype, staged);
        PlaceOperand(message.dst, message.dtype, staged);
      }
      for (const Fold& fold : round.folds) {
        for (const FoldSource& source : SourcesOf(fold)) {
          PlaceOperand(source.operand, fold.dtype, staged);
        }
        PlaceOperand(fold.dst, ReducedDType(fold.dtype, fold.op), staged);
      }
      most = std::max(most, staged);
    }
    return most;
  }

  // The address of the next operand. If that is in staging, adds the copies
  // that fill it, or that empty it.
  std::byte* Bind(Operand operand, bool is_source, CopyBatch& copies) {
    if (operand.count == 0) return nullptr;
    const Place place = e_.places_[next_place_++];
    if (place.direct != nullptr) return place.direct;
    std::byte* const start = staging_.get() + place.offset;
    std::byte* flat = start;
    for (const Piece& piece : plan_.PiecesOf(operand)) {
      const Tensor* tensor = TensorOf(piece);
      if (std::byte* run = AddressOf(piece, tensor)) {
        copies.Add(is_source ? run : flat, is_source ? flat : run, piece.bytes);
      } else if (tensor != nullptr && is_source) {
        ViewOf(piece, *tensor).Pack(piece.offset, piece.bytes, flat, copies);
      } else if (tensor != nullptr) {
        ViewOf(piece, *tensor).Unpack(piece.offset, piece.bytes, flat, copies);
      }
      flat += piece.bytes;
    }
    return start;
  }

  // Gives a mean's sources their weights, and returns its divisor.
  double Weigh(const Fold& fold) {
    std::vector<ReduceSource>& sources = e_.sources_;
    if (bindings_.weights.empty()) {
      for (ReduceSource& source : sources) source.weight = fold.factor;
      return fold.divisor != 0 ? fold.divisor
                               : static_cast<double>(sources.size());
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i].weight = bindings_.weights[SourcesOf(fold)[i].rank];
    }
    return NormalizeWeights(sources);
  }

  void AddFold(const Fold& fold) {
    e_.sources_.clear();
    for (const FoldSource& source : SourcesOf(fold)) {
      e_.sources_.push_back({Bind(source.operand, true, e_.before_), 1});
    }
    const double divisor = fold.op == ReduceOp::kMean ? Weigh(fold) : 1;
    e_.reductions_.Add(fold.dtype, fold.op, fold.count, e_.sources_,
                       Bind(fold.dst, false, e_.last_), divisor);
  }

  void AddMoves(CopyBatch& copies) const {
    for (const Move& move : plan_.moves) {
      const Tensor& src = *TensorOf(move.src);
      const Tensor& dst = *TensorOf(move.dst);
      std::byte* from = AddressOf(move.src, &src);
      std::byte* to = AddressOf(move.dst, &dst);
      const int64_t bytes = move.src.bytes;
      if (from != nullptr && to != nullptr) {
        if (to != from) copies.Add(from, to, bytes);
      } else if (to != nullptr) {
        ViewOf(move.src, src).Pack(move.src.offset, bytes, to, copies);
      } else if (from != nullptr) {
        ViewOf(move.dst, dst).Unpack(move.dst.offset, bytes, from, copies);
      } else {
        ViewOf(move.src, src)
            .CopyTo(ViewOf(move.dst, dst), move.src.offset, bytes, copies);
      }
    }
  }

  absl::Status EmitRound(const Round& round, bool with_moves) {
    e_.before_.Clear();
    e_.after_.Clear();
    e_.last_.Clear();
    e_.reductions_.Clear();
    e_.transfers_.clear();
    for (const Message& message : round.messages) {
      const std::byte* src = Bind(message.src, true, e_.before_);
      e_.transfers_.push_back({message.kind, message.dtype, message.peer,
                               message.bytes, src,
                               Bind(message.dst, false, e_.after_)});
    }
    for (const Fold& fold : round.folds) AddFold(fold);
    // They often read the rows that packing reads, and share its launch.
    if (with_moves) AddMoves(e_.before_);
    TC_RETURN_IF_ERROR(Emit("pack", e_.before_));
    TC_RETURN_IF_ERROR(EmitTransfers());
    TC_RETURN_IF_ERROR(Emit("unpack", e_.after_));
    TC_RETURN_IF_ERROR(Emit("reduce", e_.reductions_));
    return Emit("unpack", e_.last_);
  }

  absl::Status EmitRounds() {
    if (plan_.rounds.empty()) return EmitRound({}, true);
    for (const Round& round : plan_.rounds) {
      TC_RETURN_IF_ERROR(EmitRound(round, &round == &plan_.rounds.back()));
    }
    return absl::OkStatus();
  }

  template <typename Batch>
  absl::Status Emit(std::string_view phase, const Batch& batch) {
    if (batch.empty()) return absl::OkStatus();
    if (Program* program = call_.program()) {
      TC_ASSIGN_OR_RETURN(auto prepared,
                          call_.Fatal(call_.device().Prepare(batch)));
      program->steps.push_back({phase, std::move(prepared), {}});
      return absl::OkStatus();
    }
    const Call::Phase span(call_, phase);
    return call_.Fatal(call_.device().Run(batch));
  }

  absl::Status EmitTransfers() {
    if (e_.transfers_.empty()) return absl::OkStatus();
    if (Program* program = call_.program()) {
      program->steps.push_back({"move", nullptr, e_.transfers_});
      return absl::OkStatus();
    }
    const Call::Phase span(call_, "move");
    return call_.link().Enqueue(call_.info(), e_.transfers_);
  }

  void CollectOwners(Owners& owners) const {
    const auto add = [&](const std::shared_ptr<const void>& owner) {
      if (owner.use_count() == 0) return;
      const bool repeats = !owners.empty() &&
                           !owners.back().owner_before(owner) &&
                           !owner.owner_before(owners.back());
      if (!repeats) owners.push_back(owner);
    };
    for (TensorTable table : {bindings_.inputs, bindings_.outputs}) {
      for (const Tensor* tensor : table) {
        if (tensor != nullptr) add(tensor->owner());
      }
    }
    // A stream can reuse these as soon as they are dropped.
    if (!call_.prepares() && !call_.link().closed()) return;
    add(scratch_);
    add(staging_);
  }

  Executor& e_;
  Call& call_;
  const Plan& plan_;
  const Bindings& bindings_;
  Buffer scratch_;
  Buffer staging_;
  size_t next_place_ = 0;
};

double NormalizeWeights(std::vector<ReduceSource>& sources) {
  const DefaultFloatMode mode;
  std::erase_if(sources,
                [](const ReduceSource& source) { return source.weight == 0; });
  double largest = 0;
  for (const ReduceSource& source : sources) {
    largest = std::max(largest, source.weight);
  }
  // A power of two changes no bits, and keeps any weights in range for f32.
  double total = 0;
  for (ReduceSource& source : sources) {
    source.weight = std::ldexp(source.weight, -std::ilogb(largest));
    total += source.weight;
  }
  return total;
}

absl::Status Executor::Run(Call& call, const Plan& plan,
                           const Bindings& bindings) {
  if (plan.empty()) return absl::OkStatus();
  return Pass(*this, call, plan, bindings).Run();
}

}  // namespace treecomm::internal
