// One rank's batch of transfers, indexed so that its peers can meet it, and the
// code that moves the bytes. Nothing here waits or locks.

#ifndef TREECOMM_SIM_BATCH_H_
#define TREECOMM_SIM_BATCH_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

// The method of Transport that a batch came through.
enum class Plane : uint8_t { kControl, kData, kSplit };

// Errors describe a breach of Transport's contract, in the group's own ranks.
class Batch {
 public:
  // The messages to one peer, or those from it.
  struct Lane {
    int first = -1;     // Index of the first transfer.
    bool open = false;  // Whether the peer has yet to arrive.
  };

  // Checks and indexes `transfers`, which must last while the batch is used.
  absl::Status Load(Plane plane, absl::Span<const Transfer> transfers, int rank,
                    int size, const TransportTraits& traits);

  // From now on, batches of the data plane are checked, and move nothing.
  void Hollow() { hollow_ = true; }

  absl::Span<const int> destinations() const { return destinations_; }
  absl::Span<const int> sources() const { return sources_; }
  // Whether every rank of the group takes part.
  bool is_collective() const {
    return plane_ == Plane::kSplit || !collectives_.empty();
  }

  bool OpenTo(int peer) const { return !to_.empty() && to_[peer].open; }
  bool OpenFrom(int peer) const { return !from_.empty() && from_[peer].open; }
  void ShutTo(int peer) { to_[peer].open = false; }
  void ShutFrom(int peer) { from_[peer].open = false; }
  void ShutAll();

  absl::Status CheckSameCollectives(const Batch& other) const;

  // Copies the messages that `sender` has for this rank.
  absl::Status Pull(const Batch& sender);

  // Does this rank's share of the collectives. `all` has each rank's batch.
  void RunCollectives(absl::Span<const Batch* const> all);

 private:
  bool moves() const { return !hollow_ || plane_ != Plane::kData; }
  void RunCopies();
  // Adds up those bytes of all ranks' sources of collective `index`.
  void SumBlock(size_t index, absl::Span<const Batch* const> all,
                int64_t offset, int64_t bytes, std::byte* dst);
  void SumShare(size_t index, absl::Span<const Batch* const> all);

  bool hollow_ = false;
  Plane plane_ = Plane::kData;
  int rank_ = 0;
  absl::Span<const Transfer> transfers_;
  std::vector<int> next_;  // For each transfer, the next of its lane, or -1.
  std::vector<Lane> to_;   // By peer. Empty until the first message.
  std::vector<Lane> from_;
  std::vector<int> destinations_;
  std::vector<int> sources_;
  std::vector<const Transfer*> collectives_;
  std::vector<ReduceSource> addends_;
  ReduceBatch sum_;
  CopyBatch copies_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_BATCH_H_
