// What one rank does to move tensors, as plain data. A plan follows from what
// all ranks know: dtypes, shapes and options. It holds no addresses or strides,
// so it serves every call with the same schemas, and the executor alone decides
// what needs staging.

#ifndef TREECOMM_CORE_PLAN_PLAN_H_
#define TREECOMM_CORE_PLAN_PLAN_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/layout/interval.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm::internal {

// What a plan depends on, beside the tensors.
struct Topology {
  int rank = 0;
  int size = 1;
  int64_t staging_bytes = 0;
  TransportTraits traits = {};
};

enum class Space : uint8_t {
  kInput,
  kOutput,
  kScratch,  // One flat buffer that lasts for the plan.
  kNowhere,  // Bytes that hold a place in a message.
};

// Some bytes of a tensor, or of a box in it, counted in row-major order.
struct Piece {
  static constexpr uint32_t kWhole = std::numeric_limits<uint32_t>::max();

  static Piece Scratch(int64_t offset, int64_t bytes) {
    return {Space::kScratch, 0, kWhole, offset, bytes};
  }

  Piece Part(int64_t start, int64_t size) const {
    return {space, tensor, box, offset + start, size};
  }

  Space space;
  uint32_t tensor;  // In the table of its space.
  uint32_t box;     // Its first interval in Plan::boxes, one for each dim.
  int64_t offset;
  int64_t bytes;
};

// A run of Plan::pieces, seen as one flat buffer.
struct Operand {
  uint32_t first = 0;
  uint32_t count = 0;
};

// A Transfer, with operands for its addresses.
struct Message {
  Transfer::Kind kind;
  int peer;
  int64_t bytes;
  Operand src = {};
  Operand dst = {};
  DType dtype = DType::kU8;
};

struct FoldSource {
  Operand operand;
  int rank;  // Whose weight it has in a mean.
};

// A Reduction, with operands for its addresses.
struct Fold {
  DType dtype;
  ReduceOp op;
  int64_t count;
  uint32_t first_source;  // In Plan::sources.
  uint32_t num_sources;
  Operand dst;
  // A mean is multiplied by `factor`, and divided by `divisor` or, if that is
  // zero, by the total weight.
  double factor = 1;
  double divisor = 0;
};

// A copy within this rank. Unless one side is contiguous, both are the same
// bytes of boxes of one shape.
struct Move {
  Piece src;
  Piece dst;
};

// One batch for the transport, and the folds that follow it. Of what the
// messages write, those read only scratch.
struct Round {
  std::vector<Message> messages;
  std::vector<Fold> folds;
};

struct Plan {
  bool empty() const { return rounds.empty() && moves.empty(); }

  Round& RoundAt(int64_t index) {
    if (static_cast<size_t>(index) >= rounds.size()) rounds.resize(index + 1);
    return rounds[index];
  }

  Operand AddOperand(const Piece& piece) {
    pieces.push_back(piece);
    return {static_cast<uint32_t>(pieces.size() - 1), 1};
  }

  uint32_t AddBox(absl::Span<const Interval> box) {
    boxes.insert(boxes.end(), box.begin(), box.end());
    return boxes.size() - box.size();
  }

  absl::Span<const Piece> PiecesOf(Operand operand) const {
    return {pieces.data() + operand.first, operand.count};
  }

  // About what it takes in memory, for a cache's bound.
  int64_t Footprint() const {
    size_t bytes = pieces.size() * sizeof(Piece) + moves.size() * sizeof(Move) +
                   boxes.size() * sizeof(Interval) +
                   sources.size() * sizeof(FoldSource);
    for (const Round& round : rounds) {
      bytes += sizeof round + round.messages.size() * sizeof(Message) +
               round.folds.size() * sizeof(Fold);
    }
    return static_cast<int64_t>(bytes);
  }

  std::vector<Round> rounds;
  std::vector<Move> moves;  // Independent of the rounds.
  std::vector<Piece> pieces;
  std::vector<Interval> boxes;
  std::vector<FoldSource> sources;
  int64_t scratch_bytes = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_PLAN_H_
