// Turns lists of pieces into messages. Small pieces are packed together, and
// large ones are messages of their own. Both ends list pieces of the same sizes
// in the same order, and so arrive at the same messages. The bytes of a list
// are spread evenly over the rounds that the caller gives.

#ifndef TREECOMM_CORE_PLAN_STREAM_H_
#define TREECOMM_CORE_PLAN_STREAM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/tensor/tensor_access.h"

namespace treecomm::internal {

// One piece for each of `count` tensors of a table, from `first` on.
Pieces WholePieces(Space space, TensorTable table, uint32_t first,
                   uint32_t count);

// The staging bound, less room to align each peer's messages, and large pieces.
int64_t BoundWithoutPadding(const Topology& topology);

void PlanSend(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan);
void PlanRecv(absl::Span<const Piece> pieces, int peer, RoundSpan rounds,
              const Topology& topology, Plan& plan);

// `pieces` are the source on the root, and the destination elsewhere.
void PlanBroadcast(absl::Span<const Piece> pieces, int root, RoundSpan rounds,
                   const Topology& topology, Plan& plan);

// What is known of where the pieces of an all-gather lie, on every rank.
enum class InPlace : uint8_t {
  kNothing,
  kLarge,  // Each large piece lies in a row.
  // So do the small ones of each block of a new result, where they are
  // received.
  kAll,
};

// Rounds enough for PlanAllGather.
RoundSpan RoundsOfAllGather(absl::Span<const Pieces> pieces,
                            const Topology& topology,
                            InPlace in_place = InPlace::kNothing);

// Whether every rank lists pieces of the same sizes.
bool HaveEqualSizes(absl::Span<const Pieces> lists);

// Gives every rank each rank's pieces. `pieces[r]` is the source on rank r, and
// the destination elsewhere. It takes a broadcast from each rank, unless the
// transport has an all-gather, and ranks have the same sizes or can pad to
// them.
//
// `joined` is empty on all ranks, or says where this rank's own pieces belong
// among the others'. Only then do large pieces use the all-gather too. Returns
// whether the plan fills `joined`; if not, that copy is left to the caller. For
// uncut rounds, the places of a large piece must lie in a row, in rank order.
bool PlanAllGather(absl::Span<const Pieces> pieces,
                   absl::Span<const Piece> joined, RoundSpan rounds,
                   const Topology& topology, Plan& plan);

// Adds transfers to a plan, one round at a time.
class RoundBuilder {
 public:
  // Without `packs`, each call is one message. With it, a round's small pieces
  // for one peer share a message, so both ends must give pieces of equal sizes.
  RoundBuilder(const Topology& topology, bool packs, int64_t round, Plan& plan)
      : topology_(topology), packs_(packs), round_(round), plan_(plan) {}

  Round& round() { return plan_.RoundAt(round_); }

  void Send(int peer, absl::Span<const Piece> pieces) {
    Add(Transfer::Kind::kSend, peer, true, pieces);
  }
  // To all of them but this rank, from one operand, which is staged only once.
  // Not with `packs`.
  void SendToEach(absl::Span<const int> ranks, absl::Span<const Piece> pieces);
  void Recv(int peer, absl::Span<const Piece> pieces) {
    Add(Transfer::Kind::kRecv, peer, false, pieces);
  }
  // `pieces` are the source on the root, and the destination elsewhere.
  void Broadcast(int root, absl::Span<const Piece> pieces);
  // The same, into `dst` on the root too. Only there is `src` read. Unless
  // `may_join`, no all-gather writes the root's `dst`. Needs `packs`.
  void Replicate(int root, const Piece& src, const Piece& dst, bool may_join);
  // The backend's own sum, on `root` or else on all ranks.
  void Sum(std::optional<int> root, DType dtype, absl::Span<const Piece> src,
           absl::Span<const Piece> dst);

  // Adds what was collected to the plan, and goes on to round `next`.
  // `spare_bytes` is as in a RoundSpan.
  void Flush(int64_t next, int64_t spare_bytes = 0);

 private:
  void Add(Transfer::Kind kind, int peer, bool is_source,
           absl::Span<const Piece> pieces);

  const Topology& topology_;
  const bool packs_;
  int64_t round_;
  Plan& plan_;
  std::vector<Pieces> sends_and_recvs_;  // Both lists of each peer in turn.
  std::vector<int> used_;                // Those of them that have pieces.
  std::vector<Pieces> broadcasts_;       // By root, or empty.
  // Where an all-gather would put this rank's own pieces, and the copies that
  // fill those places if there is none.
  Pieces own_places_;
  std::vector<Move> own_moves_;
  bool may_join_ = true;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PLAN_STREAM_H_
