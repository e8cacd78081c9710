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

// A record is this header and a slot, padded to the header's size.
struct Header {
  uint64_t rank;
  uint64_t slot_bytes;
};
constexpr size_t kHeaderBytes = sizeof(Header);

size_t RecordBytes(size_t slot_bytes) {
  return kHeaderBytes + (slot_bytes + 15) / 16 * 16;
}

}  // namespace

SlotExchange::SlotExchange(Channel& channel)
    : channel_(channel),
      rank_(channel.rank()),
      size_(channel.size()),
      direct_(size_ <= channel.tuning().max_direct_ranks),
      nodes_(size_, channel.nodes()),
      sizes_(size_) {}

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

int SlotExchange::CountRanks(int first, int count) const {
  if (nodes_.count() == size_) return count;
  size_t ranks = 0;
  for (int node = first; node < first + count; ++node) {
    ranks += nodes_.RanksOf(node % nodes_.count()).size();
  }
  return static_cast<int>(ranks);
}

absl::Status SlotExchange::ReadRecords(int source, int count, size_t bytes,
                                       size_t capacity, std::byte*& end,
                                       absl::Span<Bytes> all) const {
  for (int i = 0; i < count; ++i) {
    Header header = {};
    std::memcpy(&header, end, kHeaderBytes);
    if (header.rank >= all.size() || !all[header.rank].empty() ||
        header.slot_bytes == 0 || header.slot_bytes > capacity ||
        RecordBytes(header.slot_bytes) > bytes) {
      return absl::AbortedError(
          absl::StrCat("rank ", source, " sent a malformed slot"));
    }
    all[header.rank] = Bytes(end + kHeaderBytes, header.slot_bytes);
    end += RecordBytes(header.slot_bytes);
    bytes -= RecordBytes(header.slot_bytes);
  }
  return absl::OkStatus();
}

// The lowest rank of each node collects that node's records, and hands all of
// them out at the end. In between, those ranks do Bruck's all-gather: each
// holds the records of its own node and of the nodes after it, end to end, and
// each step doubles the number of nodes.
absl::Status SlotExchange::ExchangeInSteps(const Deadline& deadline, Bytes mine,
                                           size_t capacity,
                                           absl::Span<Bytes> all) {
  const int room = static_cast<int>(RecordBytes(capacity));
  // The last one is for the record of a rank that does not collect.
  std::byte* const records = Reserve(static_cast<size_t>(size_ + 1) * room);
  const int node = nodes_.NodeOf(rank_);
  const absl::Span<const int> local = nodes_.RanksOf(node);
  std::byte* const own =
      local[0] == rank_ ? records : records + static_cast<size_t>(size_) * room;
  const Header header = {static_cast<uint64_t>(rank_), mine.size()};
  std::memcpy(own, &header, kHeaderBytes);
  std::memcpy(own + kHeaderBytes, mine.data(), mine.size());
  const int own_bytes = static_cast<int>(RecordBytes(mine.size()));

  std::fill(all.begin(), all.end(), Bytes());
  std::byte* end = records;
  // Also waits for what was sent.
  const auto receive = [&](int source, int count) {
    channel_.Receive(source, Tag::kSlots, end, count * room, &sizes_[0]);
    TC_RETURN_IF_ERROR(channel_.WaitForAll(deadline));
    return ReadRecords(source, count, sizes_[0], capacity, end, all);
  };
  if (local[0] != rank_) {
    channel_.Send(local[0], Tag::kSlots, own, own_bytes);
    return receive(local[0], size_);
  }

  TC_RETURN_IF_ERROR(ReadRecords(rank_, 1, own_bytes, capacity, end, all));
  for (const int peer : local.subspan(1)) TC_RETURN_IF_ERROR(receive(peer, 1));
  const int nodes = nodes_.count();
  for (int held = 1; held < nodes; held *= 2) {
    const int count = std::min(held, nodes - held);
    const Bytes last = all[nodes_.RanksOf((node + count - 1) % nodes).back()];
    const std::byte* const send_end =
        last.data() - kHeaderBytes + RecordBytes(last.size());
    channel_.Send(nodes_.RanksOf((node - held + nodes) % nodes)[0], Tag::kSlots,
                  records, static_cast<int>(send_end - records));
    TC_RETURN_IF_ERROR(receive(nodes_.RanksOf((node + held) % nodes)[0],
                               CountRanks(node + held, count)));
  }
  if (local.size() == 1) return absl::OkStatus();
  for (const int peer : local.subspan(1)) {
    channel_.Send(peer, Tag::kSlots, records, static_cast<int>(end - records));
  }
  return channel_.WaitForAll(deadline);
}

}  // namespace treecomm::internal::p2p
