#include "treecomm/sim/group.h"

#include <new>

namespace treecomm::internal {

void SlotTable::Allocate(int ranks, size_t capacity) {
  capacity_ = capacity;
  stride_ = (sizeof(Head) + capacity + kApart - 1) / kApart;
  // NOLINTNEXTLINE(modernize-make-unique): it would touch every page.
  lines_.reset(new Line[2 * stride_ * ranks]);
  for (int slot = 0; slot < 2 * ranks; ++slot) {
    new (&lines_[slot * stride_]) Head;
  }
}

bool Endpoint::Awaits(const Endpoint& peer) const {
  if (&peer == this) return false;
  switch (activity) {
    case Activity::kIdle:
      return false;
    case Activity::kSlots:
      return !group->slots.Has(peer.rank, round);
    case Activity::kBatch:
      return batch.OpenTo(peer.rank) || batch.OpenFrom(peer.rank) ||
             (gathering && !peer.gathering);
  }
  return false;
}

std::vector<const Endpoint*> Endpoint::Awaited() const {
  std::vector<const Endpoint*> peers;
  for (const Endpoint& peer : group->members) {
    if (Awaits(peer)) peers.push_back(&peer);
  }
  return peers;
}

Group::Group(absl::Span<const int> world_ranks, bool is_world)
    : is_world(is_world),
      world_ranks(world_ranks.begin(), world_ranks.end()),
      members(world_ranks.size()) {
  for (int rank = 0; rank < size(); ++rank) {
    members[rank].group = this;
    members[rank].rank = rank;
    members[rank].world_rank = world_ranks[rank];
    batches.push_back(&members[rank].batch);
  }
}

bool Group::SlotsAreIn(uint64_t round) {
  Cursor& cursor = cursors[round % 2];
  if (cursor.round != round) cursor = {round, 0};
  while (cursor.rank < size() && slots.Has(cursor.rank, round)) ++cursor.rank;
  return cursor.rank == size();
}

void Group::WithdrawSlot(int rank, uint64_t round) {
  slots.at(rank, round).round.store(0);
  cursors[round % 2] = {};
}

}  // namespace treecomm::internal
