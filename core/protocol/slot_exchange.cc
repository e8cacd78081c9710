#include "treecomm/core/protocol/slot_exchange.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {

absl::Status SlotExchange::Run(const OutgoingSlot& outgoing,
                               const PayloadWriter& pack) {
  if (std::byte* payload = WriteSlot(outgoing, state_.schemas,
                                     state_.slot_capacity, state_.own_slot)) {
    pack(payload);
  }
  state_.slot_bytes.resize(call_.size());
  state_.slots.resize(call_.size());
  // An audit is not part of what the call costs on other backends.
  const bool counted = !call_.unchecked();
  if (counted) call_.transport().Count({.rounds = 1, .messages = 1});
  TC_RETURN_IF_ERROR(call_.transport().ExchangeSlots(
      call_.info(), state_.own_slot.bytes(), state_.slot_capacity,
      absl::MakeSpan(state_.slot_bytes)));

  Stats stats;
  has_deferred_ = false;
  for (int rank = 0; rank < call_.size(); ++rank) {
    IncomingSlot& incoming = state_.slots[rank];
    TC_RETURN_IF_ERROR(
        call_.transport().Check(incoming.Read(state_.slot_bytes[rank])));
    has_deferred_ |= incoming.has_deferred;
    stats.control_bytes += incoming.control_bytes;
    if (incoming.header.has(Header::kHasPayload) && call_.size() > 1) {
      (rank == call_.rank() ? stats.bytes_sent : stats.bytes_received) +=
          incoming.header.payload_bytes;
    }
  }
  if (counted) call_.transport().Count(stats);
  return absl::OkStatus();
}

absl::Status SlotExchange::Complete(const OutgoingSlot& outgoing,
                                    bool errors_only) {
  if (has_deferred_) TC_RETURN_IF_ERROR(FetchDeferred(outgoing, errors_only));
  if (errors_only) return absl::OkStatus();
  for (int rank = 0; rank < call_.size(); ++rank) {
    IncomingSlot& incoming = state_.slots[rank];
    if (!incoming.header.has(Header::kHasParts)) continue;
    TC_RETURN_IF_ERROR(call_.transport().Check(incoming.Resolve(
        state_.schemas, rank == call_.rank() ? outgoing.structure : nullptr)));
  }
  return absl::OkStatus();
}

// Each rank broadcasts its deferred parts, less those that a lower rank has
// too.
absl::Status SlotExchange::FetchDeferred(const OutgoingSlot& outgoing,
                                         bool errors_only) {
  struct Wanted {
    Part* part;
    int64_t offset;
    int own_index;  // -1 unless this rank sends it.
  };
  std::vector<Wanted> wanted;
  std::vector<int64_t> ends;
  absl::flat_hash_map<Fingerprint, std::pair<int64_t, uint32_t>> seen;
  int64_t total = 0;
  for (int rank = 0; rank < call_.size(); ++rank) {
    IncomingSlot& incoming = state_.slots[rank];
    for (int i = 0; i < Part::kCount; ++i) {
      Part& part = incoming.parts[i];
      if (part.mode != Part::Mode::kDeferred) continue;
      if (errors_only && incoming.header.error == 0) continue;
      if (Part::IsCacheable(i)) {
        const auto [it, added] = seen.try_emplace(part.key, total, part.size);
        if (!added) {
          part.size = it->second.second;
          wanted.push_back({&part, it->second.first, -1});
          continue;
        }
      }
      wanted.push_back({&part, total, rank == call_.rank() ? i : -1});
      total += part.size;
    }
    ends.push_back(total);
  }
  if (total > kMaxMetadataBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the ranks' trees have ", total,
        " bytes of metadata together, past the limit of ", kMaxMetadataBytes));
  }

  deferred_.reset(new std::byte[total]);
  for (const auto& [part, offset, own_index] : wanted) {
    part->data = deferred_.get() + offset;
    if (own_index < 0) continue;
    const ByteSpan own = outgoing.part(own_index);
    std::copy(own.begin(), own.end(), deferred_.get() + offset);
  }
  std::vector<Transfer> batch;
  for (int rank = 0; rank < call_.size() && call_.size() > 1; ++rank) {
    const int64_t start = rank == 0 ? 0 : ends[rank - 1];
    if (ends[rank] == start) continue;
    std::byte* const data = deferred_.get() + start;
    const bool mine = rank == call_.rank();
    batch.push_back({Transfer::Kind::kBroadcast, DType::kU8, rank,
                     ends[rank] - start, mine ? data : nullptr,
                     mine ? nullptr : data});
  }
  return call_.transport().ExchangeOnHost(call_.info(), batch, deferred_);
}

}  // namespace treecomm::internal
