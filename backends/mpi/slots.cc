#include "treecomm/backends/mpi/slots.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// A record is a header with the slot's size, and the slot, padded to this.
constexpr size_t kHeaderBytes = 16;

size_t RecordBytes(size_t slot_bytes) {
  return kHeaderBytes + (slot_bytes + 15) / 16 * 16;
}

}  // namespace

Slots::Slots(Group& group, const Tuning& tuning)
    : group_(group),
      direct_(group.size() <= tuning.max_direct_ranks),
      sizes_(direct_ ? group.size() : 1) {}

absl::Status Slots::Exchange(const Deadline& deadline, Bytes mine,
                             size_t capacity, absl::Span<Bytes> all) {
  return group_.Call([&] {
    TC_RETURN_IF_ERROR(direct_
                           ? ExchangeDirectly(deadline, mine, capacity, all)
                           : ExchangeInSteps(deadline, mine, capacity, all));
    return group_.CheckPeers();
  });
}

std::byte* Slots::Reserve(size_t bytes) {
  const size_t count = bytes / sizeof(Block);
  if (blocks_->size() < count) blocks_->resize(count);
  return reinterpret_cast<std::byte*>(blocks_->data());
}

absl::Status Slots::ExchangeDirectly(const Deadline& deadline, Bytes mine,
                                     size_t capacity, absl::Span<Bytes> all) {
  const int rank = group_.rank();
  const int size = group_.size();
  std::byte* const slots = Reserve(size * capacity);
  std::byte* const own = slots + rank * capacity;
  std::memcpy(own, mine.data(), mine.size());
  sizes_[rank] = static_cast<int>(mine.size());
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    group_.Receive(peer, Lane::kSlots, slots + peer * capacity,
                   static_cast<int>(capacity), &sizes_[peer]);
  }
  for (int peer = 0; peer < size; ++peer) {
    if (peer != rank) group_.Send(peer, Lane::kSlots, own, sizes_[rank]);
  }
  TC_RETURN_IF_ERROR(group_.WaitForAll(deadline));
  for (int peer = 0; peer < size; ++peer) {
    all[peer] = Bytes(slots + peer * capacity, sizes_[peer]);
  }
  return absl::OkStatus();
}

// Bruck's all-gather. A rank holds the records of itself and of the ranks after
// it, end to end, and each step doubles their number.
absl::Status Slots::ExchangeInSteps(const Deadline& deadline, Bytes mine,
                                    size_t capacity, absl::Span<Bytes> all) {
  const int rank = group_.rank();
  const int size = group_.size();
  std::byte* const records = Reserve(size * RecordBytes(capacity));
  const uint64_t own_size = mine.size();
  std::memcpy(records, &own_size, sizeof(own_size));
  std::memcpy(records + kHeaderBytes, mine.data(), mine.size());
  all[rank] = Bytes(records + kHeaderBytes, mine.size());
  std::byte* end = records + RecordBytes(mine.size());

  for (int held = 1; held < size; held *= 2) {
    const int count = std::min(held, size - held);
    const int source = (rank + held) % size;
    const Bytes last = all[(rank + count - 1) % size];
    const std::byte* const send_end =
        last.data() - kHeaderBytes + RecordBytes(last.size());
    group_.Receive(source, Lane::kSlots, end,
                   static_cast<int>(count * RecordBytes(capacity)), &sizes_[0]);
    group_.Send((rank - held + size) % size, Lane::kSlots, records,
                static_cast<int>(send_end - records));
    TC_RETURN_IF_ERROR(group_.WaitForAll(deadline));

    size_t left = sizes_[0];
    for (int i = 0; i < count; ++i) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, end, sizeof(bytes));
      if (bytes > capacity || RecordBytes(bytes) > left) {
        return absl::AbortedError(
            absl::StrCat("rank ", source, " sent a malformed slot"));
      }
      all[(source + i) % size] = Bytes(end + kHeaderBytes, bytes);
      end += RecordBytes(bytes);
      left -= RecordBytes(bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace treecomm::internal::mpi
