#include "treecomm/backends/p2p/slot_exchange.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::p2p {
namespace {

// A record is a header with the slot's size, and the slot, padded to this.
constexpr size_t kHeaderBytes = 16;

size_t RecordBytes(size_t slot_bytes) {
  return kHeaderBytes + (slot_bytes + 15) / 16 * 16;
}

}  // namespace

SlotExchange::SlotExchange(Channel& channel, const Tuning& tuning)
    : channel_(channel),
      rank_(channel.rank()),
      size_(channel.size()),
      direct_(size_ <= tuning.max_direct_ranks),
      sizes_(direct_ ? size_ : 1) {}

absl::Status SlotExchange::Exchange(const Deadline& deadline, Bytes mine,
                                    size_t capacity, absl::Span<Bytes> all) {
  absl::Status status = channel_.Call([&] {
    TC_RETURN_IF_ERROR(direct_
                           ? ExchangeDirectly(deadline, mine, capacity, all)
                           : ExchangeInSteps(deadline, mine, capacity, all));
    return channel_.CheckPeers();
  });
  if (!status.ok()) channel_.Abandon(blocks_);
  return status;
}

std::byte* SlotExchange::Reserve(size_t bytes) {
  const size_t count = bytes / sizeof(Block);
  if (blocks_->size() < count) blocks_->resize(count);
  return reinterpret_cast<std::byte*>(blocks_->data());
}

absl::Status SlotExchange::ExchangeDirectly(const Deadline& deadline,
                                            Bytes mine, size_t capacity,
                                            absl::Span<Bytes> all) {
  std::byte* const slots = Reserve(size_ * capacity);
  std::byte* const own = slots + rank_ * capacity;
  std::memcpy(own, mine.data(), mine.size());
  sizes_[rank_] = static_cast<int>(mine.size());
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    channel_.Receive(peer, Tag::kSlots, slots + peer * capacity,
                     static_cast<int>(capacity), &sizes_[peer]);
  }
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) channel_.Send(peer, Tag::kSlots, own, sizes_[rank_]);
  }
  TC_RETURN_IF_ERROR(channel_.WaitForAll(deadline));
  for (int peer = 0; peer < size_; ++peer) {
    all[peer] = Bytes(slots + peer * capacity, sizes_[peer]);
  }
  return absl::OkStatus();
}

// Bruck's all-gather. A rank holds the records of itself and of the ranks after
// it, end to end, and each step doubles their number.
absl::Status SlotExchange::ExchangeInSteps(const Deadline& deadline, Bytes mine,
                                           size_t capacity,
                                           absl::Span<Bytes> all) {
  std::byte* const records = Reserve(size_ * RecordBytes(capacity));
  const uint64_t own_size = mine.size();
  std::memcpy(records, &own_size, sizeof(own_size));
  std::memcpy(records + kHeaderBytes, mine.data(), mine.size());
  all[rank_] = Bytes(records + kHeaderBytes, mine.size());
  std::byte* end = records + RecordBytes(mine.size());

  for (int held = 1; held < size_; held *= 2) {
    const int count = std::min(held, size_ - held);
    const int source = (rank_ + held) % size_;
    const Bytes last = all[(rank_ + count - 1) % size_];
    const std::byte* const send_end =
        last.data() - kHeaderBytes + RecordBytes(last.size());
    channel_.Receive(source, Tag::kSlots, end,
                     static_cast<int>(count * RecordBytes(capacity)),
                     &sizes_[0]);
    channel_.Send((rank_ - held + size_) % size_, Tag::kSlots, records,
                  static_cast<int>(send_end - records));
    TC_RETURN_IF_ERROR(channel_.WaitForAll(deadline));

    size_t left = sizes_[0];
    for (int i = 0; i < count; ++i) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, end, sizeof(bytes));
      if (bytes > capacity || RecordBytes(bytes) > left) {
        return absl::AbortedError(
            absl::StrCat("rank ", source, " sent a malformed slot"));
      }
      all[(source + i) % size_] = Bytes(end + kHeaderBytes, bytes);
      end += RecordBytes(bytes);
      left -= RecordBytes(bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal::p2p
