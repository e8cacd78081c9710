// What one rank does to move tensors, as plain data. A plan follows from what
// all ranks know: dtypes, shapes and options. It holds no addresses or strides,
// so it serves every call with the same schemas, and the executor alone decides
// what needs staging.
//
// A plan is a list of rounds. A round is one batch for the transport, like an
// ncclGroup, followed by local reductions. Round i of every rank's plan holds
// the two ends of the same messages.

#ifndef TREECOMM_CORE_PLAN_PLAN_H_
#define TREECOMM_CORE_PLAN_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/layout/interval.h"
#include "treecomm/core/tensor/reduce_op.h"

namespace treecomm::internal {

// What a plan depends on, beside the tensors.
struct Topology {
  int rank = 0;
  int size = 1;
  int64_t staging_bytes = 0;
  TransportTraits traits = {};
  std::vector<int> nodes = {};  // As in Transport.
};

// How much of `staging_bytes` some work uses. It has `staged` bytes of operands
// in its fullest round, all of which count since a planner knows no strides,
// and needs `scratch`. The two buffers may be fullest in different rounds, so a
// plan sets aside one in `parts` of the bound for scratch.
constexpr double StagingCost(double staged, double scratch, int parts) {
  return std::max(scratch * parts, staged * parts / (parts - 1));
}

// The `parts` that suits a reduce-scatter, which stages up to twice its
// scratch.
inline constexpr int kScratchParts = 3;

// `count` rounds, from `first` on.
struct RoundSpan {
  int64_t first = 0;
  int64_t count = 1;
  // Whether large pieces are known to need no staging on any rank. They then go
  // whole, in the first round.
  bool uncut = false;
  // The staging that a single round leaves free, which padding may take.
  int64_t spare_bytes = 0;
  // Whether the count relies on packed messages landing in place in a new
  // result.
  bool lands_in_blocks = false;
};

// Rounds enough to stay within the bound, if the work of the busiest rank costs
// `bytes`. Without scratch, that is all that it sends and receives.
inline RoundSpan RoundsFor(int64_t bytes, const Topology& topology,
                           bool uncut = false) {
  return {0, std::max<int64_t>(CeilDiv(bytes, topology.staging_bytes), 1),
          uncut, std::max<int64_t>(topology.staging_bytes - bytes, 0)};
}

enum class Space : uint8_t {
  kInput,
  kOutput,
  kScratch,  // One flat buffer of Plan::scratch_bytes, which all rounds share.
  kNowhere,  // Padding in a message: never read from or copied to a tensor.
};

// Some bytes of a tensor, or of a box in it, counted in row-major order.
struct Piece {
  static constexpr uint32_t kWhole = std::numeric_limits<uint32_t>::max();

  Piece() = default;
  Piece(Space space, uint32_t tensor, uint32_t box, int64_t offset,
        int64_t bytes, std::optional<DType> cast = {})
      : space(space),
        cast(cast),
        tensor(tensor),
        box(box),
        offset(offset),
        bytes(bytes) {}

  static Piece Scratch(int64_t offset, int64_t bytes) {
    return {Space::kScratch, 0, kWhole, offset, bytes};
  }

  static Piece Padding(int64_t bytes) {
    return {Space::kNowhere, 0, kWhole, 0, bytes};
  }

  Piece Part(int64_t start, int64_t size) const {
    return {space, tensor, box, offset + start, size, cast};
  }

  Space space;
  // If set, the piece is read or written as this dtype, which is not its
  // tensor's. `offset` and `bytes` then count in it.
  std::optional<DType> cast;
  uint32_t tensor;  // Which input or output.
  uint32_t box;     // kWhole, or where its intervals start in Plan::boxes.
  int64_t offset;
  int64_t bytes;
};

using Pieces = std::vector<Piece>;

inline int64_t TotalBytes(absl::Span<const Piece> pieces) {
  int64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  return bytes;
}

// A run of Plan::pieces, seen as one flat buffer.
struct Operand {
  uint32_t first = 0;
  uint32_t count = 0;
};

// A Transfer, with operands for its addresses.
struct Message {
  // Whether it sends the very operand that the message before it does.
  bool Repeats(const Message& before) const {
    return src.count > 0 && dst.count == 0 && before.src.count > 0 &&
           src.first == before.src.first;
  }

  Transfer::Kind kind;
  int peer;
  int64_t bytes;
  Operand src = {};
  Operand dst = {};
  DType dtype = DType::kU8;
  bool averages = false;
};

struct FoldSource {
  Operand operand;
  int rank;  // Whose weight it has in a mean.
};

// A local elementwise reduction of its sources, in their order, into `dst`.
// With no sources it writes the identity of `op`.
struct Fold {
  DType dtype;
  ReduceOp op;
  int64_t count = 0;
  uint32_t first_source = 0;  // In Plan::sources.
  uint32_t num_sources = 0;
  Operand dst = {};
  // A mean is multiplied by `factor`, and divided by `divisor`. If that is
  // zero, it is weighted and divided by the total weight.
  double factor = 1;
  double divisor = 0;
  DType result = ReducedDType(dtype, op);  // As in a Reduction.
  uint32_t team = 0;  // Which row of the weights its sources have.
};

// A copy within this rank. Unless one side is contiguous, both are the same
// bytes of boxes of one shape.
struct Move {
  Piece src;
  Piece dst;
};

// The folds run after the messages. They may read what this round received into
// scratch, but not what it received into an output. A fold writes nothing that
// its round sends, and alone reads the scratch that it does, so it may also run
// early.
struct Round {
  std::vector<Message> messages;
  std::vector<Fold> folds;
  // The bytes that only fill out ragged parts, which are not payload.
  int64_t padding_sent = 0;
  int64_t padding_received = 0;
};

// The memory that some vectors hold, spare capacity included.
template <typename... T>
int64_t HeapBytes(const std::vector<T>&... vectors) {
  return static_cast<int64_t>(((vectors.capacity() * sizeof(T)) + ...));
}

struct Plan {
  bool empty() const { return rounds.empty() && moves.empty(); }

  Round& RoundAt(int64_t index) {
    if (static_cast<size_t>(index) >= rounds.size()) rounds.resize(index + 1);
    return rounds[index];
  }

  Operand AddPieces(absl::Span<const Piece> run) {
    pieces.insert(pieces.end(), run.begin(), run.end());
    return {static_cast<uint32_t>(pieces.size() - run.size()),
            static_cast<uint32_t>(run.size())};
  }
  Operand AddOperand(const Piece& piece) { return AddPieces({&piece, 1}); }

  uint32_t AddBox(absl::Span<const Interval> box) {
    boxes.insert(boxes.end(), box.begin(), box.end());
    return boxes.size() - box.size();
  }

  absl::Span<const Piece> PiecesOf(Operand operand) const {
    return {pieces.data() + operand.first, operand.count};
  }

  // Bytes of memory, for the bound of a cache.
  int64_t Footprint() const {
    int64_t bytes = HeapBytes(rounds, moves, pieces, boxes, sources);
    for (const Round& r : rounds) bytes += HeapBytes(r.messages, r.folds);
    return bytes;
  }

  std::vector<Round> rounds;
  std::vector<Move> moves;  // No round reads or writes what they write.
  std::vector<Piece> pieces;
  std::vector<Interval> boxes;
  std::vector<FoldSource> sources;
  int64_t scratch_bytes = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_PLAN_H_
