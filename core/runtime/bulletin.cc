#include "treecomm/core/runtime/bulletin.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal {

absl::Status Bulletin::Post(const Statement& statement,
                            const PayloadWriter& pack) {
  Context& context = call_.context();
  if (std::byte* payload = WriteSlot(statement, context.descriptions,
                                     context.slot_capacity, context.slot)) {
    pack(payload);
  }
  context.slots.resize(call_.size());
  context.notices.resize(call_.size());
  // An audit is not part of what the call costs on other backends.
  const bool counted = !call_.unchecked();
  if (counted) call_.link().Count({.rounds = 1, .messages = 1});
  TC_RETURN_IF_ERROR(call_.link().Check(call_.link().transport().ExchangeSlots(
      call_.info(), context.slot.bytes(), context.slot_capacity,
      absl::MakeSpan(context.slots))));

  Stats stats;
  has_deferred_ = false;
  for (int rank = 0; rank < call_.size(); ++rank) {
    Notice& notice = context.notices[rank];
    TC_RETURN_IF_ERROR(call_.link().Check(notice.Read(context.slots[rank])));
    has_deferred_ |= notice.has_deferred;
    stats.control_bytes += notice.control_bytes;
    if (notice.header.has(Header::kHasPayload) && call_.size() > 1) {
      (rank == call_.rank() ? stats.bytes_sent : stats.bytes_received) +=
          notice.header.payload_bytes;
    }
  }
  if (counted) call_.link().Count(stats);
  return absl::OkStatus();
}

absl::Status Bulletin::Complete(const Statement& statement,
                                bool refusals_only) {
  if (has_deferred_)
    TC_RETURN_IF_ERROR(FetchDeferred(statement, refusals_only));
  if (refusals_only) return absl::OkStatus();
  Context& context = call_.context();
  for (int rank = 0; rank < call_.size(); ++rank) {
    Notice& notice = context.notices[rank];
    if (!notice.header.has(Header::kHasParts)) continue;
    TC_RETURN_IF_ERROR(call_.link().Check(
        notice.Resolve(context.descriptions,
                       rank == call_.rank() ? statement.structure : nullptr)));
  }
  return absl::OkStatus();
}

// Each rank broadcasts its deferred parts, less those that a lower rank has
// too.
absl::Status Bulletin::FetchDeferred(const Statement& statement,
                                     bool refusals_only) {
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
    Notice& notice = call_.context().notices[rank];
    for (int i = 0; i < Part::kCount; ++i) {
      Part& part = notice.parts[i];
      if (part.mode != Part::Mode::kDeferred) continue;
      if (refusals_only && notice.header.verdict == 0) continue;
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
    const ByteSpan own = statement.part(own_index);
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
  return call_.link().ExchangeOnHost(call_.info(), batch, deferred_);
}

}  // namespace treecomm::internal
