#include "treecomm/core/plan/test_interpreter.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {
namespace {

using Kind = Transfer::Kind;
using Byte = SymbolicTensor::Byte;
using Bytes = std::vector<Byte>;

uint64_t Mix(uint64_t a, uint64_t b) {
  return model::Random(model::Random(a).Next() + b).Next();
}

// The bytes as a flat tensor.
SymbolicTensor Elements(Bytes bytes, DType dtype) {
  SymbolicTensor tensor(DTypeSize(dtype), {0});
  tensor.bytes = std::move(bytes);
  return tensor;
}

class Interpreter {
 public:
  Interpreter(absl::Span<const Plan> plans, const Topology& topology,
              std::vector<SymbolicRank>& ranks)
      : plans_(plans), topology_(topology), ranks_(ranks) {}

  absl::Status Run() {
    size_t rounds = 0;
    for (const Plan& plan : plans_) {
      rounds = std::max(rounds, plan.rounds.size());
      scratch_.emplace_back(1, Dims{plan.scratch_bytes});
    }
    for (; round_ < rounds && status_.ok(); ++round_) RunRound();
    for (int rank = 0; rank < topology_.size; ++rank) {
      for (const Move& move : plans_[rank].moves) {
        Write(rank, {move.dst}, Read(rank, {move.src}));
      }
    }
    return status_;
  }

 private:
  bool Check(bool holds, int rank, std::string_view otherwise) {
    if (!holds) {
      status_.Update(absl::InternalError(
          absl::StrCat("round ", round_, ", rank ", rank, ": ", otherwise)));
    }
    return holds;
  }

  const Round& RoundOf(int rank) const {
    static const Round* const kEmpty = new Round();
    const std::vector<Round>& rounds = plans_[rank].rounds;
    return round_ < rounds.size() ? rounds[round_] : *kEmpty;
  }

  absl::Span<const Piece> PiecesOf(int rank, Operand operand) const {
    return plans_[rank].PiecesOf(operand);
  }

  // Null for padding, and past the bounds.
  Byte* Locate(int rank, const Piece& piece, int64_t offset) {
    if (piece.space == Space::kNowhere) return nullptr;
    SymbolicTensor& tensor = piece.space == Space::kScratch ? scratch_[rank]
                             : piece.space == Space::kInput
                                 ? ranks_[rank].inputs.at(piece.tensor)
                                 : ranks_[rank].outputs.at(piece.tensor);
    bool within = true;
    if (piece.box != Piece::kWhole) {
      int64_t index = offset / tensor.element_size;
      offset %= tensor.element_size;
      int64_t stride = tensor.element_size;
      for (size_t d = tensor.shape.size(); d-- > 0;) {
        const Interval side = plans_[rank].boxes.at(piece.box + d);
        within &= side.start + side.size <= tensor.shape[d];
        offset += (side.start + index % side.size) * stride;
        index /= side.size;
        stride *= tensor.shape[d];
      }
      within &= index == 0;
    }
    within &= offset >= 0 && offset < std::ssize(tensor.bytes);
    return Check(within, rank, "a piece is out of bounds")
               ? &tensor.bytes[offset]
               : nullptr;
  }

  Bytes Read(int rank, absl::Span<const Piece> pieces) {
    Bytes bytes;
    bytes.reserve(TotalBytes(pieces));
    for (const Piece& piece : pieces) {
      for (int64_t i = 0; i < piece.bytes; ++i) {
        const Byte* byte = Locate(rank, piece, piece.offset + i);
        bytes.push_back(byte != nullptr ? *byte : Byte());
      }
    }
    return bytes;
  }

  void Write(int rank, absl::Span<const Piece> pieces, const Bytes& bytes) {
    if (!Check(TotalBytes(pieces) == std::ssize(bytes), rank,
               "a destination and its source differ in size")) {
      return;
    }
    const Byte* next = bytes.data();
    for (const Piece& piece : pieces) {
      Check(piece.space != Space::kInput, rank, "an input is written");
      for (int64_t i = 0; i < piece.bytes; ++i, ++next) {
        if (Byte* byte = Locate(rank, piece, piece.offset + i)) *byte = *next;
      }
    }
  }

  // Whether the pieces are one run of a tensor that is known to be contiguous.
  bool IsDirect(int rank, absl::Span<const Piece> pieces) {
    const Piece& first = pieces[0];
    const SymbolicRank& own = ranks_[rank];
    if (!own.uncut || first.space == Space::kScratch ||
        first.space == Space::kNowhere) {
      return false;
    }
    const SymbolicTensor& tensor =
        (first.space == Space::kInput ? own.inputs : own.outputs)[first.tensor];
    if (std::ssize(tensor.bytes) < topology_.traits.direct_bytes) return false;
    const Byte* next = Locate(rank, first, first.offset);
    for (const Piece& piece : pieces) {
      if (piece.space != first.space || piece.tensor != first.tensor ||
          Locate(rank, piece, piece.offset) != next ||
          Locate(rank, piece, piece.offset + piece.bytes - 1) !=
              next + piece.bytes - 1) {
        return false;
      }
      next += piece.bytes;
    }
    return true;
  }

  // The executor uses only aligned, contiguous scratch in place for certain.
  void CountStaging(int rank) {
    int64_t bytes = 0;
    int64_t operands = 0;
    const auto count = [&](Operand operand, DType dtype) {
      const absl::Span<const Piece> pieces = PiecesOf(rank, operand);
      if (pieces.empty() || IsDirect(rank, pieces)) return;
      int64_t end = pieces[0].offset;
      bool in_place = end % DTypeSize(dtype) == 0;
      for (const Piece& piece : pieces) {
        in_place &= piece.space == Space::kScratch && piece.offset == end;
        end += piece.bytes;
      }
      if (in_place) return;
      bytes += AlignUp(TotalBytes(pieces), kPackAlignment);
      ++operands;
    };
    const Message* before = nullptr;
    for (const Message& message : RoundOf(rank).messages) {
      const Message* const last = std::exchange(before, &message);
      if (last != nullptr && message.Repeats(*last)) continue;
      count(message.src, message.dtype);
      count(message.dst, message.dtype);
    }
    for (const Fold& fold : RoundOf(rank).folds) {
      for (uint32_t i = 0; i < fold.num_sources; ++i) {
        count(plans_[rank].sources[fold.first_source + i].operand, fold.dtype);
      }
      count(fold.dst, fold.result);
    }
    SymbolicRank& own = ranks_[rank];
    own.staging = std::max(own.staging, bytes + plans_[rank].scratch_bytes);
    own.staged_operands = std::max(own.staged_operands, operands);
    own.messages += std::ssize(RoundOf(rank).messages);
    own.rounds += RoundOf(rank).messages.empty() ? 0 : 1;
  }

  Bytes Source(int rank, const Message& message) {
    Bytes bytes = Read(rank, PiecesOf(rank, message.src));
    const int parts = message.kind == Kind::kReduceScatter ? topology_.size : 1;
    Check(std::ssize(bytes) == parts * message.bytes, rank,
          "a message and its source differ in size");
    return bytes;
  }

  // What arrives is written only after all sources of the round are read.
  void Deliver(int rank, const Message& message, Bytes bytes,
               int64_t from_others) {
    arrivals_.push_back({rank, message.dst, std::move(bytes)});
    ranks_[rank].received += from_others;
  }

  void RunPointToPoint() {
    std::map<std::pair<int, int>, std::deque<const Message*>> sends;
    for (int rank = 0; rank < topology_.size; ++rank) {
      for (const Message& message : RoundOf(rank).messages) {
        Check(message.bytes > 0, rank, "a message is empty");
        if (message.kind != Kind::kSend) continue;
        Check(message.peer != rank, rank, "a send is to its own rank");
        sends[{rank, message.peer}].push_back(&message);
      }
    }
    for (int rank = 0; rank < topology_.size; ++rank) {
      for (const Message& message : RoundOf(rank).messages) {
        if (message.kind != Kind::kRecv) continue;
        std::deque<const Message*>& queue = sends[{message.peer, rank}];
        if (!Check(!queue.empty() && queue.front()->bytes == message.bytes,
                   rank, "a receive meets no send of its size")) {
          return;
        }
        Deliver(rank, message, Source(message.peer, *queue.front()),
                message.bytes);
        queue.pop_front();
      }
    }
    for (const auto& [ends, queue] : sends) {
      Check(queue.empty(), ends.first, "a send meets no receive");
    }
  }

  // `calls` has each rank's side of it.
  void RunCollective(absl::Span<const Message* const> calls) {
    const Message& first = *calls[0];
    const bool scatters = first.kind == Kind::kReduceScatter;
    const bool sums = first.kind == Kind::kAllReduce ||
                      first.kind == Kind::kReduce || scatters;
    Check(!scatters || topology_.traits.has_reduce_scatter, 0,
          "the transport has no reduce-scatter");
    Check(first.kind != Kind::kAllGather || topology_.traits.has_all_gather, 0,
          "the transport has no all-gather");
    Bytes result;
    for (int rank = 0; rank < topology_.size; ++rank) {
      const Message& call = *calls[rank];
      Check(call.kind == first.kind && call.peer == first.peer &&
                call.bytes == first.bytes && call.dtype == first.dtype,
            rank, "a collective differs from that of rank 0");
      if (first.kind == Kind::kBroadcast && rank != first.peer) {
        Check(call.src.count == 0, rank, "a broadcast has a second source");
        continue;
      }
      const Bytes part = Source(rank, call);
      if (!status_.ok()) return;
      if (!sums || rank == 0) {
        result.insert(result.end(), part.begin(), part.end());
        continue;
      }
      for (size_t i = 0; i < part.size(); ++i) {
        result[i].element = {Symbol::kBackendSum,
                             result[i].element.value + part[i].element.value};
      }
    }
    for (int rank = 0; rank < topology_.size; ++rank) {
      const bool is_root = rank == first.peer;
      if (first.kind == (is_root ? Kind::kBroadcast : Kind::kReduce)) {
        Check(calls[rank]->dst.count == 0, rank, "a destination is unused");
        continue;
      }
      if (scatters) {
        const auto start = result.begin() + rank * first.bytes;
        Deliver(rank, *calls[rank], {start, start + first.bytes}, 0);
        continue;
      }
      int64_t unwanted = 0;  // Padding, and this rank's own part.
      int64_t position = 0;
      for (const Piece& piece : PiecesOf(rank, calls[rank]->dst)) {
        const bool own =
            first.kind == Kind::kAllGather && position / first.bytes == rank;
        if (own || piece.space == Space::kNowhere) unwanted += piece.bytes;
        position += piece.bytes;
      }
      Deliver(rank, *calls[rank], result,
              sums ? 0 : std::ssize(result) - unwanted);
    }
  }

  void RunCollectives() {
    std::vector<std::vector<const Message*>> collectives;
    for (int rank = 0; rank < topology_.size; ++rank) {
      size_t count = 0;
      for (const Message& message : RoundOf(rank).messages) {
        if (message.kind == Kind::kSend || message.kind == Kind::kRecv)
          continue;
        if (count == collectives.size()) collectives.emplace_back();
        collectives[count++].push_back(&message);
      }
    }
    for (const std::vector<const Message*>& calls : collectives) {
      if (Check(calls.size() == plans_.size(), 0, "a collective lacks a rank"))
        RunCollective(calls);
    }
  }

  void RunFold(int rank, const Fold& fold) {
    std::vector<SymbolicTensor> sources;
    for (uint32_t i = 0; i < fold.num_sources; ++i) {
      const FoldSource& source = plans_[rank].sources[fold.first_source + i];
      sources.push_back(
          Elements(Read(rank, PiecesOf(rank, source.operand)), fold.dtype));
      if (!Check(sources.back().count() == fold.count, rank,
                 "a fold and its source differ in size")) {
        return;
      }
    }
    SymbolicTensor result(DTypeSize(fold.result), {fold.count});
    std::vector<Symbol> terms(sources.size());
    for (int64_t i = 0; i < fold.count; ++i) {
      for (size_t s = 0; s < terms.size(); ++s) terms[s] = sources[s].Get(i);
      Symbol element = Symbol::Folded(fold.op, terms);
      if (fold.op == ReduceOp::kMean) {
        element.value *=
            fold.factor / (fold.divisor != 0 ? fold.divisor : fold.num_sources);
      }
      result.Set(i, element);
    }
    Write(rank, PiecesOf(rank, fold.dst), result.bytes);
  }

  void RunRound() {
    for (int rank = 0; rank < topology_.size; ++rank) CountStaging(rank);
    RunPointToPoint();
    RunCollectives();
    // Folds see what arrived in scratch, but not what arrived in outputs.
    const auto write_arrivals = [&](bool to_scratch) {
      for (const Arrival& arrival : arrivals_) {
        auto start = arrival.bytes.begin();
        const auto pieces = PiecesOf(arrival.rank, arrival.dst);
        if (!Check(TotalBytes(pieces) == std::ssize(arrival.bytes),
                   arrival.rank, "a message and its destination differ")) {
          return;
        }
        for (const Piece& piece : pieces) {
          if ((piece.space == Space::kScratch) == to_scratch)
            Write(arrival.rank, {piece}, {start, start + piece.bytes});
          start += piece.bytes;
        }
      }
    };
    write_arrivals(true);
    for (int rank = 0; rank < topology_.size; ++rank) {
      for (const Fold& fold : RoundOf(rank).folds) RunFold(rank, fold);
    }
    write_arrivals(false);
    arrivals_.clear();
  }

  struct Arrival {
    int rank;
    Operand dst;
    Bytes bytes;
  };

  const absl::Span<const Plan> plans_;
  const Topology& topology_;
  std::vector<SymbolicRank>& ranks_;
  std::vector<SymbolicTensor> scratch_;
  std::vector<Arrival> arrivals_;
  size_t round_ = 0;
  absl::Status status_;
};

}  // namespace

Symbol Symbol::Input(int64_t tensor, int64_t index, int owner) {
  const uint64_t origin = Mix(tensor << 32 | owner, index);
  return {origin, 1 + static_cast<double>(origin >> 11) * 0x1p-53};
}

Symbol Symbol::Folded(ReduceOp op, absl::Span<const Symbol> sources) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kIdentities[kNumReduceOps] = {0, 0, kInfinity, -kInfinity,
                                                 1};
  Symbol result = {kIdentity, kIdentities[static_cast<int>(op)]};
  for (const Symbol& source : sources) {
    result.origin = result.origin == kIdentity
                        ? source.origin
                        : Mix(result.origin, source.origin);
    const double a = result.value;
    const double b = source.value;
    result.value = std::isnan(b)           ? b
                   : op == ReduceOp::kMin  ? std::min(a, b)
                   : op == ReduceOp::kMax  ? std::max(a, b)
                   : op == ReduceOp::kProd ? a * b
                                           : a + b;
  }
  return result;
}

bool Near(double a, double b) { return std::abs(a - b) <= 1e-12 * std::abs(b); }

SymbolicTensor::SymbolicTensor(int64_t element_size, Shape shape)
    : element_size(element_size), shape(shape.begin(), shape.end()) {
  int64_t size = element_size;
  for (int64_t length : shape) size *= length;
  bytes.resize(size);
}

void SymbolicTensor::Set(int64_t index, Symbol element) {
  for (int i = 0; i < element_size; ++i)
    bytes[index * element_size + i] = {element, i};
}

Symbol SymbolicTensor::Get(int64_t index) const {
  const Byte* first = &bytes[index * element_size];
  for (int i = 0; i < element_size; ++i) {
    if (first[i].index != i || first[i].element != first->element)
      return {Mix(0, 0), std::numeric_limits<double>::quiet_NaN()};
  }
  return first->element;
}

absl::Status Interpret(absl::Span<const Plan> plans, const Topology& topology,
                       std::vector<SymbolicRank>& ranks) {
  return Interpreter(plans, topology, ranks).Run();
}

Topology RandomTopology(model::Random& random, int ranks) {
  Topology topology = {.size = ranks};
  topology.staging_bytes = random.Pick<int64_t>({4096, 4096, 30'011, 64 << 20});
  topology.traits.direct_bytes = random.Pick<int64_t>({1, 256, 64 << 10});
  topology.traits.has_all_gather = random.OneIn(2);
  topology.traits.summable_dtypes = random.OneIn(2) ? ~0U : 0;
  if (random.OneIn(2)) return topology;
  topology.traits.has_reduce_scatter = !random.OneIn(4);
  topology.traits.wants_few_transfers = true;
  topology.traits.reduces_by_levels = true;
  // Nodes of any size, whose ranks are dealt out in turn.
  const int nodes = random.Between(0, ranks);
  for (int rank = 0; rank < ranks && nodes > 0; ++rank)
    topology.nodes.push_back(rank % nodes);
  return topology;
}

}  // namespace treecomm::internal
