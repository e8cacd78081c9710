// Gives every rank of a channel each rank's slot, sending only the used bytes.

#ifndef TREECOMM_BACKENDS_P2P_SLOT_EXCHANGE_H_
#define TREECOMM_BACKENDS_P2P_SLOT_EXCHANGE_H_

#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/channel.h"
#include "treecomm/backends/p2p/node_list.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::p2p {

class SlotExchange {
 public:
  using Bytes = Transport::Bytes;

  // `channel` has its members, and outlives this.
  explicit SlotExchange(Channel& channel);

  // Transport::ExchangeSlots, but `capacity` may change from call to call.
  absl::Status Exchange(const Deadline& deadline, Bytes mine, size_t capacity,
                        absl::Span<Bytes> all);

  // Every rank's `value`, in rank order.
  template <typename T>
  absl::StatusOr<std::vector<T>> GatherValues(const Deadline& deadline,
                                              const T& value);

 private:
  struct alignas(16) Block {
    std::byte bytes[16];
  };

  std::byte* Reserve(size_t bytes);
  absl::Status ExchangeDirectly(const Deadline& deadline, Bytes mine,
                                size_t capacity, absl::Span<Bytes> all);
  absl::Status ExchangeInSteps(const Deadline& deadline, Bytes mine,
                               size_t capacity, absl::Span<Bytes> all);

  // Sets the views of the `count` records that `source` has put at `end`, in at
  // most `bytes`, and moves `end` past them.
  absl::Status ReadRecords(int source, int count, size_t bytes, size_t capacity,
                           std::byte*& end, absl::Span<Bytes> all) const;
  // The ranks of `count` nodes, from `first` on and around.
  int CountRanks(int first, int count) const;

  Channel& channel_;
  const int rank_;
  const int size_;
  const bool direct_;
  const NodeList nodes_;
  // Shared with the channel after a failure, as messages may still touch it.
  const std::shared_ptr<std::vector<Block>> blocks_ =
      std::make_shared<std::vector<Block>>();
  std::vector<int> sizes_;  // Of what was received.
};

template <typename T>
absl::StatusOr<std::vector<T>> SlotExchange::GatherValues(
    const Deadline& deadline, const T& value) {
  std::byte mine[AlignUp(sizeof(T), sizeof(Block))] = {};
  std::memcpy(mine, &value, sizeof(T));
  std::vector<Bytes> slots(size_);
  TC_RETURN_IF_ERROR(
      Exchange(deadline, mine, sizeof(mine), absl::MakeSpan(slots)));
  std::vector<T> values(size_);
  for (int rank = 0; rank < size_; ++rank) {
    if (slots[rank].size() != sizeof(mine)) {
      return absl::AbortedError(
          absl::StrCat("rank ", rank, " is in another call"));
    }
    std::memcpy(&values[rank], slots[rank].data(), sizeof(T));
  }
  return values;
}

}  // namespace treecomm::internal::p2p

#endif  // TREECOMM_BACKENDS_P2P_SLOT_EXCHANGE_H_
