#include "treecomm/core/exec/executor.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "treecomm/core/base/float_mode.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/box_view.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {

namespace {

int64_t BytesOfMessages(const Round& round) {
  int64_t bytes = 0;
  for (const Message& message : round.messages) bytes += message.bytes;
  return bytes;
}

int64_t BytesOfMoves(const Plan& plan) {
  int64_t bytes = 0;
  for (const Move& move : plan.moves) bytes += move.dst.bytes;
  return bytes;
}

}  // namespace

// One run of some plans. It visits the operands twice in the same order: to
// place them, which sizes the staging, and then to emit the batches.
// The plans share one block of staging. Each has its scratch at the start.
class Executor::Pass {
 public:
  Pass(Executor& executor, CallContext& call, Recording* recording,
       const Progress* progress)
      : e_(executor), call_(call), recording_(recording), progress_(progress) {}

  absl::Status Run(absl::Span<const BoundPlan> plans) {
    e_.places_.clear();
    int64_t staging_bytes = 0;
    for (const BoundPlan& bound : plans) {
      bound_ = bound;
      staging_bytes = std::max(staging_bytes, PlaceOperands());
    }
    TC_ASSIGN_OR_RETURN(staging_, call_.Allocate(staging_bytes));

    absl::Status status;
    if (progress_ != nullptr) status = StartProgress(plans);
    for (size_t i = 0; i < plans.size() && status.ok(); ++i) {
      bound_ = plans[i];
      status = EmitRounds();
    }
    if (recording_ != nullptr) {
      CollectOwners(plans, *recording_->owners);
    } else if (!status.ok() || !call_.location().is_host()) {
      auto owners = std::make_shared<Owners>();
      CollectOwners(plans, *owners);
      if (!status.ok()) call_.transport().Abandon(owners);
      call_.device().Retain(std::move(owners));
    }
    return status;
  }

 private:
  // Null for scratch, and for bytes that only hold a place.
  const Tensor* TensorOf(const Piece& piece) const {
    if (piece.space == Space::kOutput) return bound_.outputs[piece.tensor];
    if (piece.space == Space::kInput) return bound_.inputs[piece.tensor];
    return nullptr;
  }

  BoxView ViewOf(const Piece& piece, const Tensor& tensor) const {
    return {
        tensor,
        piece.box == Piece::kWhole ? nullptr : &bound_.plan->boxes[piece.box],
        piece.cast};
  }

  // Null unless the piece's bytes lie in a row, as they travel.
  std::byte* AddressOf(const Piece& piece, const Tensor* tensor) const {
    if (tensor == nullptr) {
      return piece.space == Space::kScratch ? staging_.get() + piece.offset
                                            : nullptr;
    }
    if (piece.cast) [[unlikely]]
      return nullptr;
    if (piece.box == Piece::kWhole) [[likely]] {
      return tensor->is_contiguous()
                 ? TensorAccess::data(*tensor) + piece.offset
                 : nullptr;
    }
    const BoxView view = ViewOf(piece, *tensor);
    return view.is_contiguous() ? view.data() + piece.offset : nullptr;
  }

  // Null unless the pieces are of tensors, and lie in a row within one
  // allocation.
  std::byte* AddressOf(absl::Span<const Piece> pieces) const {
    const auto allocation = [&](const Tensor* tensor) -> const void* {
      return tensor->owner() != nullptr ? tensor->owner().get() : tensor;
    };
    const Tensor* first = TensorOf(pieces[0]);
    if (first == nullptr) return nullptr;
    std::byte* const start = AddressOf(pieces[0], first);
    if (start == nullptr) return nullptr;
    const void* const owner = allocation(first);
    const std::byte* end = start + pieces[0].bytes;
    for (const Piece& piece : pieces.subspan(1)) {
      const Tensor* tensor = TensorOf(piece);
      if (tensor == nullptr || AddressOf(piece, tensor) != end ||
          allocation(tensor) != owner) {
        return nullptr;
      }
      end += piece.bytes;
    }
    return start;
  }

  static bool IsRowOfScratch(absl::Span<const Piece> pieces) {
    int64_t end = pieces[0].offset;
    for (const Piece& piece : pieces) {
      if (piece.space != Space::kScratch || piece.offset != end) return false;
      end += piece.bytes;
    }
    return true;
  }

  // Whether a transport may cut them at any multiple of 16 bytes, and split no
  // element.
  bool CanScatter(absl::Span<const Piece> pieces) const {
    int64_t position = 0;
    for (const Piece& piece : pieces) {
      const Tensor* tensor = TensorOf(piece);
      if (tensor != nullptr &&
          (position & (DTypeSize(piece.cast.value_or(tensor->dtype())) - 1)) !=
              0) {
        return false;
      }
      position += piece.bytes;
    }
    return true;
  }

  void PlaceOperand(Operand operand, DType dtype, int64_t& staged,
                    bool may_scatter = false) {
    if (operand.count == 0) return;
    const absl::Span<const Piece> pieces = bound_.plan->PiecesOf(operand);
    const int64_t low_bits = DTypeSize(dtype) - 1;
    std::byte* const direct = AddressOf(pieces);
    if (direct != nullptr &&
        (reinterpret_cast<intptr_t>(direct) & low_bits) == 0) {
      e_.places_.push_back({.direct = direct});
    } else if (IsRowOfScratch(pieces) && (pieces[0].offset & low_bits) == 0) {
      e_.places_.push_back({.offset = pieces[0].offset});
    } else if (may_scatter && CanScatter(pieces)) {
      e_.places_.push_back({.scattered = true});
    } else {
      e_.places_.push_back({.offset = staged, .copied = true});
      for (const Piece& piece : pieces) staged += piece.bytes;
      staged = AlignUp(staged, kPackAlignment);
    }
  }

  absl::Span<const FoldSource> SourcesOf(const Fold& fold) const {
    return {bound_.plan->sources.data() + fold.first_source, fold.num_sources};
  }

  // Returns the size of the staging.
  int64_t PlaceOperands() {
    int64_t most = 0;
    for (const Round& round : bound_.plan->rounds) {
      int64_t staged = AlignUp(bound_.plan->scratch_bytes, kPackAlignment);
      const Message* before = nullptr;
      for (const Message& message : round.messages) {
        const Message* const last = std::exchange(before, &message);
        if (last != nullptr && message.Repeats(*last)) continue;
        const bool may_scatter =
            takes_scattered_ && message.kind <= Transfer::Kind::kBroadcast;
        PlaceOperand(message.src, message.dtype, staged, may_scatter);
        PlaceOperand(message.dst, message.dtype, staged, may_scatter);
      }
      for (const Fold& fold : round.folds) {
        for (const FoldSource& source : SourcesOf(fold)) {
          PlaceOperand(source.operand, fold.dtype, staged);
        }
        PlaceOperand(fold.dst, fold.result, staged);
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
    if (!place.copied) return start;
    std::byte* flat = start;
    for (const Piece& piece : bound_.plan->PiecesOf(operand)) {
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

  // For the next operand, if that is scattered.
  const ScatteredBytes* BindScattered(Operand operand) {
    ++next_place_;
    ScatteredPieces& pieces = e_.scattered_.Next();
    pieces.Reset(call_.device());
    for (const Piece& piece : bound_.plan->PiecesOf(operand)) {
      const Tensor* tensor = TensorOf(piece);
      std::byte* const run = AddressOf(piece, tensor);
      if (run != nullptr || tensor == nullptr) {
        pieces.Add(run, piece.bytes);
      } else {
        pieces.Add(ViewOf(piece, *tensor), piece.offset, piece.bytes);
      }
    }
    return &pieces;
  }

  void AddTransfer(const Message& message) {
    Transfer transfer = {.kind = message.kind,
                         .dtype = message.dtype,
                         .peer = message.peer,
                         .bytes = message.bytes,
                         .averages = message.averages};
    if (e_.places_[next_place_].scattered) {
      transfer.scattered =
          BindScattered(message.src.count > 0 ? message.src : message.dst);
    } else {
      transfer.src = Bind(message.src, true, e_.before_);
      transfer.dst = Bind(message.dst, false, e_.after_);
    }
    e_.transfers_.push_back(transfer);
  }

  // Gives a mean's sources their weights, and returns its divisor.
  double Weigh(const Fold& fold) {
    std::vector<ReduceSource>& sources = e_.sources_;
    if (bound_.weights.empty() || fold.divisor != 0) {
      for (ReduceSource& source : sources) source.weight = fold.factor;
      return fold.divisor != 0 ? fold.divisor
                               : static_cast<double>(sources.size());
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i].weight = bound_.weights[size_t{fold.team} * call_.size() +
                                         SourcesOf(fold)[i].rank];
    }
    return NormalizeWeights(sources);
  }

  void AddFold(const Fold& fold) {
    e_.sources_.clear();
    for (const FoldSource& source : SourcesOf(fold)) {
      e_.sources_.push_back({Bind(source.operand, true, e_.before_), 1});
    }
    const double divisor = fold.op == ReduceOp::kMean ? Weigh(fold) : 1;
    std::byte* const dst = Bind(fold.dst, false, e_.last_);
    if (takes_scattered_ && FoldOnArrival(fold, dst, divisor)) return;
    e_.reductions_.AddConverting(fold.dtype, fold.op, fold.result, fold.count,
                                 e_.sources_, dst, divisor);
  }

  // The receive of just these bytes of scratch, or null. Folds and receives
  // both come in the order of their places there.
  Transfer* FindReceive(const std::byte* scratch, int64_t bytes) {
    for (; next_transfer_ < e_.transfers_.size(); ++next_transfer_) {
      Transfer& transfer = e_.transfers_[next_transfer_];
      const std::less<> is_before;
      if (transfer.kind != Transfer::Kind::kRecv ||
          is_before(transfer.dst, scratch)) {
        continue;
      }
      return transfer.dst == scratch && transfer.bytes == bytes ? &transfer
                                                                : nullptr;
    }
    return nullptr;
  }

  // Leaves the fold to a receive, if it has two sources: that and an input.
  bool FoldOnArrival(const Fold& fold, std::byte* dst, double divisor) {
    if (fold.num_sources != 2 || e_.sources_.size() != 2 ||
        fold.result != ReducedDType(fold.dtype, fold.op)) {
      return false;
    }
    const auto space_of = [&](int source) {
      return bound_.plan->pieces[SourcesOf(fold)[source].operand.first].space;
    };
    const int arriving = space_of(0) == Space::kScratch ? 0 : 1;
    if (space_of(arriving) != Space::kScratch ||
        space_of(1 - arriving) != Space::kInput) {
      return false;
    }
    Transfer* const receive = FindReceive(e_.sources_[arriving].data,
                                          fold.count * DTypeSize(fold.dtype));
    if (receive == nullptr) return false;
    FoldingReceive& folding = e_.folding_.Next();
    folding.Reset(call_.device(), {fold.dtype,
                                   fold.op,
                                   {e_.sources_[0], e_.sources_[1]},
                                   arriving,
                                   dst,
                                   divisor});
    receive->dst = nullptr;
    receive->scattered = &folding;
    return true;
  }

  void AddMoves(CopyBatch& copies) const {
    for (const Move& move : bound_.plan->moves) {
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
    e_.scattered_.Clear();
    e_.folding_.Clear();
    next_transfer_ = 0;
    for (size_t i = 0; i < round.messages.size(); ++i) {
      const Message& message = round.messages[i];
      if (i > 0 && message.Repeats(round.messages[i - 1])) {
        e_.transfers_.emplace_back(Transfer(e_.transfers_.back())).peer =
            message.peer;
      } else {
        AddTransfer(message);
      }
    }
    for (const Fold& fold : round.folds) AddFold(fold);
    // They often read the rows that packing reads, and share its launch.
    if (with_moves) AddMoves(e_.before_);
    TC_RETURN_IF_ERROR(Emit("pack", e_.before_));
    TC_RETURN_IF_ERROR(
        EmitTransfers({.bytes_sent = -round.padding_sent,
                       .bytes_received = -round.padding_received}));
    TC_RETURN_IF_ERROR(Emit("unpack", e_.after_));
    TC_RETURN_IF_ERROR(Emit("reduce", e_.reductions_));
    TC_RETURN_IF_ERROR(Emit("unpack", e_.last_));
    if (progress_ == nullptr) return absl::OkStatus();
    const int64_t bytes =
        BytesOfMessages(round) + (with_moves ? BytesOfMoves(*bound_.plan) : 0);
    return bytes > 0 ? EmitProgress(bytes) : absl::OkStatus();
  }

  absl::Status StartProgress(absl::Span<const BoundPlan> plans) {
    for (const BoundPlan& bound : plans) {
      total_bytes_ += BytesOfMoves(*bound.plan);
      for (const Round& round : bound.plan->rounds) {
        total_bytes_ += BytesOfMessages(round);
      }
    }
    if (recording_ != nullptr) recording_->progress = *progress_;
    return EmitProgress(0);
  }

  absl::Status EmitProgress(int64_t more_bytes) {
    done_bytes_ += more_bytes;
    if (recording_ == nullptr) {
      return call_.transport().Check((*progress_)(done_bytes_, total_bytes_));
    }
    recording_->total_bytes = total_bytes_;
    recording_->steps.push_back({"progress", nullptr, {}, {}, done_bytes_});
    return absl::OkStatus();
  }

  absl::Status EmitRounds() {
    if (bound_.plan->rounds.empty()) return EmitRound({}, true);
    for (const Round& round : bound_.plan->rounds) {
      TC_RETURN_IF_ERROR(
          EmitRound(round, &round == &bound_.plan->rounds.back()));
    }
    return absl::OkStatus();
  }

  template <typename Batch>
  absl::Status Emit(std::string_view phase, const Batch& batch) {
    if (batch.empty()) return absl::OkStatus();
    if (recording_ != nullptr) {
      TC_ASSIGN_OR_RETURN(auto prepared,
                          call_.Fatal(call_.device().Prepare(batch)));
      recording_->steps.push_back({phase, std::move(prepared), {}});
      return absl::OkStatus();
    }
    const CallContext::Phase span(call_, phase);
    return call_.Fatal(call_.device().Run(batch));
  }

  absl::Status EmitTransfers(const Stats& less_padding) {
    if (e_.transfers_.empty()) return absl::OkStatus();
    if (recording_ != nullptr) {
      recording_->steps.push_back(
          {"move", nullptr, e_.transfers_, less_padding});
      recording_->scattered.splice(recording_->scattered.end(),
                                   e_.scattered_.used);
      recording_->folding.splice(recording_->folding.end(), e_.folding_.used);
      return absl::OkStatus();
    }
    const CallContext::Phase span(call_, "move");
    return call_.transport().Enqueue(call_.info(), e_.transfers_, less_padding);
  }

  void CollectOwners(absl::Span<const BoundPlan> plans, Owners& owners) const {
    const auto add = [&](const std::shared_ptr<const void>& owner) {
      if (owner.use_count() == 0) return;
      const bool repeats = !owners.empty() &&
                           !owners.back().owner_before(owner) &&
                           !owner.owner_before(owners.back());
      if (!repeats) owners.push_back(owner);
    };
    // A stream can reuse what this call allocated as soon as that is dropped.
    // Holding it would pile up results while the host runs ahead.
    const bool all = recording_ != nullptr || call_.transport().closed();
    for (const BoundPlan& bound : plans) {
      const TensorTable outputs =
          all || !bound.has_new_outputs ? bound.outputs : TensorTable();
      for (TensorTable table : {bound.inputs, outputs}) {
        for (const Tensor* tensor : table) {
          if (tensor != nullptr) add(tensor->owner());
        }
      }
    }
    if (all) add(staging_);
  }

  Executor& e_;
  CallContext& call_;
  Recording* const recording_;
  const Progress* const progress_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_ = 0;
  const bool takes_scattered_ =
      call_.topology().traits.takes_scattered && call_.location().is_host();
  BoundPlan bound_ = {};  // The one being placed or emitted.
  Buffer staging_;
  size_t next_place_ = 0;
  size_t next_transfer_ = 0;  // Where FindReceive goes on, in this round.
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

absl::Status Executor::Run(CallContext& call, absl::Span<const BoundPlan> plans,
                           Recording* recording, const Progress* progress) {
  return Pass(*this, call, recording, progress).Run(plans);
}

absl::Status Recording::Run(CallContext& call) const {
  for (const Step& step : steps) {
    const CallContext::Phase phase(call, step.phase);
    absl::Status status =
        step.batch != nullptr ? call.transport().Check(step.batch->Run())
        : step.transfers.empty()
            ? call.transport().Check(progress(step.done_bytes, total_bytes))
            : call.transport().Enqueue(call.info(), step.transfers,
                                       step.less_padding);
    if (!status.ok()) {
      call.transport().Abandon(owners);
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal
