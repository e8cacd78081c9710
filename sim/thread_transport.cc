#include "treecomm/sim/thread_transport.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/system.h"
#include "treecomm/sim/worker.h"

namespace treecomm::internal {

using Activity = Endpoint::Activity;

ThreadTransport::ThreadTransport(std::shared_ptr<Cluster> cluster,
                                 std::shared_ptr<Group> group, int rank)
    : cluster_(std::move(cluster)),
      group_(std::move(group)),
      self_(group_->members[rank]),
      size_(group_->size()) {
  cluster_->rank(self_.world_rank).endpoints.push_back(&self_);
  ++group_->claimed;
  if (cluster_->hollow()) self_.batch.Hollow();
}

ThreadTransport::~ThreadTransport() {
  const Lock lock = cluster_->Acquire();
  cluster_->Leave(self_, {absl::StatusCode::kDeadlineExceeded,
                          absl::StrCat("rank ", self_.world_rank,
                                       " has destroyed that communicator")});
}

std::vector<int> ThreadTransport::nodes() const {
  const int per_node = cluster_->ranks_per_node();
  if (per_node == 1) return {};
  std::vector<int> lowest(cluster_->size(), -1);  // By node.
  std::vector<int> nodes;
  for (int rank = 0; rank < size_; ++rank) {
    int& first = lowest[group_->world_ranks[rank] / per_node];
    if (first < 0) first = rank;
    nodes.push_back(first);
  }
  return nodes;
}

absl::Status ThreadTransport::ExchangeSlots(const CallInfo& call, Bytes mine,
                                            size_t capacity,
                                            absl::Span<Bytes> all) {
  if (capacity != capacity_ || mine.size() - 1 >= capacity ||
      all.size() != static_cast<size_t>(size_) ||
      self_.closed.load(std::memory_order_relaxed)) [[unlikely]] {
    TC_RETURN_IF_ERROR(AdmitSlots(mine.size(), capacity, all.size()));
  }
  const SlotTable& slots = group_->slots;
  const uint64_t round = ++round_;
  SlotTable::Head& head = slots.at(self_.rank, round);
  std::memcpy(head.bytes(), mine.data(), mine.size());
  head.size = mine.size();
  // Either a rank about to sleep sees this store, or this rank sees it counted.
  head.round.store(round);
  if (group_->slot_sleepers.load() != 0) [[unlikely]] {
    WakeSlotSleepers();
  }

  int arrived = 0;
  const auto all_arrived = [&] {
    while (arrived < size_ && slots.Has(arrived, round)) ++arrived;
    return arrived == size_;
  };
  if (!(cluster_->spins() ? Spin(all_arrived) : all_arrived())) [[unlikely]] {
    TC_RETURN_IF_ERROR(SleepForSlots(call));
  }
  for (int rank = 0; rank < size_; ++rank) {
    SlotTable::Head& theirs = slots.at(rank, round);
    all[rank] = {theirs.bytes(), theirs.size};
  }
  return absl::OkStatus();
}

absl::Status ThreadTransport::AdmitSlots(size_t used, size_t capacity,
                                         size_t views) {
  const Lock lock = cluster_->Acquire();
  if (self_.closed) return self_.error;
  if (used == 0 || used > capacity || capacity % 16 != 0 ||
      views != static_cast<size_t>(size_)) {
    return Breach(absl::StrCat("a slot has ", used, " bytes, a capacity of ",
                               capacity, " and ", views, " views for ", size_,
                               " ranks"));
  }
  SlotTable& slots = group_->slots;
  if (slots.capacity() == 0) slots.Allocate(size_, capacity);
  if (slots.capacity() != capacity) {
    return Breach(absl::StrCat("a slot has a capacity of ", capacity,
                               " where others have ", slots.capacity()));
  }
  capacity_ = capacity;
  return absl::OkStatus();
}

void ThreadTransport::WakeSlotSleepers() {
  const Lock lock = cluster_->Acquire();
  if (!group_->SlotsAreIn(round_)) return;
  for (Endpoint& peer : group_->members) {
    if (peer.activity == Activity::kSlots && peer.round == round_) {
      peer.activity = Activity::kIdle;
      --group_->slot_sleepers;
      cluster_->Signal(peer);
    }
  }
}

absl::Status ThreadTransport::SleepForSlots(const CallInfo& call) {
  Lock lock = cluster_->Acquire();
  ++group_->slot_sleepers;
  self_.activity = Activity::kSlots;
  self_.call = &call;
  self_.round = round_;
  if (!group_->SlotsAreIn(round_)) cluster_->FailIfPeerClosed(self_);
  while (self_.activity == Activity::kSlots && !self_.closed &&
         !group_->SlotsAreIn(round_)) {
    cluster_->Park(self_, lock);
  }
  if (std::exchange(self_.activity, Activity::kIdle) == Activity::kSlots) {
    --group_->slot_sleepers;
  }
  return self_.error;
}

absl::Status ThreadTransport::Run(const CallInfo& call, Plane plane,
                                  absl::Span<const Transfer> transfers) {
  // Peers look at a batch only while its endpoint is active.
  const absl::Status loaded =
      self_.batch.Load(plane, transfers, self_.rank, size_, cluster_->traits());
  Lock lock = cluster_->Acquire();
  if (self_.closed) return self_.error;
  if (!loaded.ok()) return Breach(loaded.message());
  self_.activity = Activity::kBatch;
  self_.call = &call;
  Post();
  while (self_.unmet > 0 || self_.unfinished > 0) {
    if (!self_.pullable.empty()) {
      Pull(lock);
    } else if (self_.gathered) {
      DoShare(lock);
    } else {
      cluster_->Wait(self_, lock);
    }
  }
  self_.activity = Activity::kIdle;
  return self_.error;
}

void ThreadTransport::Post() {
  const Batch& batch = self_.batch;
  self_.met_at = cluster_->rank(self_.world_rank).clock.load();
  self_.unmet =
      static_cast<int>(batch.destinations().size() + batch.sources().size() +
                       batch.is_collective());
  for (int rank : batch.destinations()) Meet(self_, group_->members[rank]);
  for (int rank : batch.sources()) Meet(group_->members[rank], self_);
  if (batch.is_collective()) Gather();
  cluster_->FailIfPeerClosed(self_);
}

void ThreadTransport::Meet(Endpoint& sender, Endpoint& receiver) {
  if (sender.activity != Activity::kBatch ||
      receiver.activity != Activity::kBatch ||
      !sender.batch.OpenTo(receiver.rank) ||
      !receiver.batch.OpenFrom(sender.rank)) {
    return;
  }
  sender.batch.ShutTo(receiver.rank);
  receiver.batch.ShutFrom(sender.rank);
  const int64_t now =
      std::max(cluster_->rank(sender.world_rank).clock.load(),
               cluster_->rank(receiver.world_rank).clock.load());
  for (Endpoint* end : {&sender, &receiver}) {
    --end->unmet;
    ++end->unfinished;
    end->met_at = std::max(end->met_at, now);
  }
  receiver.pullable.push_back(sender.rank);
  cluster_->Signal(receiver);
}

void ThreadTransport::Gather() {
  Group& group = *group_;
  if (group.first_gathering == nullptr) {
    group.first_gathering = &self_;
  } else if (const absl::Status same =
                 self_.batch.CheckSameCollectives(group.first_gathering->batch);
             !same.ok()) {
    Breach(same.message()).IgnoreError();  // Run returns it.
    return;
  }
  self_.gathering = true;
  if (++group.gathering < size_) return;
  group.gathering = 0;
  group.first_gathering = nullptr;
  group.working = size_;
  int64_t now = 0;
  for (const Endpoint& member : group.members) {
    now = std::max(now, cluster_->rank(member.world_rank).clock.load());
  }
  for (Endpoint& member : group.members) {
    member.gathering = false;
    member.gathered = true;
    --member.unmet;
    ++member.unfinished;
    member.met_at = std::max(member.met_at, now);
    cluster_->Signal(member);
  }
}

void ThreadTransport::Pull(Lock& lock) {
  pulling_.swap(self_.pullable);
  lock.unlock();
  for (int sender : pulling_) {
    absl::Status status = self_.batch.Pull(group_->members[sender].batch);
    if (!status.ok()) [[unlikely]] {
      // The sender, too, must not take its batch for delivered.
      const Lock relock = cluster_->Acquire();
      cluster_->Fail(group_->members[sender], Breach(status.message()),
                     "failed");
    }
  }
  lock = cluster_->Acquire();
  for (int sender : pulling_) FinishPart(group_->members[sender]);
  self_.unfinished -= static_cast<int>(pulling_.size());
  pulling_.clear();
}

void ThreadTransport::DoShare(Lock& lock) {
  self_.gathered = false;
  lock.unlock();
  self_.batch.RunCollectives(group_->batches);
  lock = cluster_->Acquire();
  if (--group_->working > 0) return;
  for (Endpoint& member : group_->members) FinishPart(member);
}

void ThreadTransport::FinishPart(Endpoint& endpoint) {
  if (--endpoint.unfinished == 0 && endpoint.unmet == 0) {
    cluster_->Signal(endpoint);
  }
}

absl::Status ThreadTransport::Synchronize(const CallInfo& /*call*/) {
  // The error is written before the flag, and never again.
  return self_.closed ? self_.error : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ThreadTransport>> ThreadTransport::SplitThreads(
    const CallInfo& call, absl::Span<const int> members) {
  ++splits_;
  std::unique_ptr<ThreadTransport> child;
  if (!members.empty()) {
    std::vector<int> world_ranks;
    std::vector<bool> listed(size_);
    for (int member : members) {
      if (member < 0 || member >= size_ || listed[member]) break;
      listed[member] = true;
      world_ranks.push_back(group_->world_ranks[member]);
    }
    const Lock lock = cluster_->Acquire();
    if (self_.closed) return self_.error;
    if (world_ranks.size() != members.size() || !listed[self_.rank]) {
      return Breach("a split must list distinct ranks, this one among them");
    }
    const std::pair key(splits_, members[0]);
    std::shared_ptr<Group>& group = group_->children[key];
    if (group == nullptr) {
      group = std::make_shared<Group>(world_ranks, /*is_world=*/false);
    } else if (group->world_ranks != world_ranks) {
      return Breach("the members of a split list different ranks");
    }
    const auto place = std::find(members.begin(), members.end(), self_.rank);
    child = std::make_unique<ThreadTransport>(cluster_, group,
                                              place - members.begin());
    if (group->claimed == group->size()) group_->children.erase(key);
  }
  TC_RETURN_IF_ERROR(Run(call, Plane::kSplit, {}));
  if (child != nullptr) {
    const Lock lock = cluster_->Acquire();
    if (child->group_->claimed != child->size_) {
      return Breach("the members of a split list different ranks");
    }
  }
  return child;
}

void ThreadTransport::Abort(const absl::Status& reason) {
  const Lock lock = cluster_->Acquire();
  cluster_->Fail(self_, absl::AbortedError(reason.message()), "aborted");
}

std::unique_ptr<Worker> ThreadTransport::CreateWorker() {
  return MakeSimWorker(cluster_, {group_, &self_});
}

absl::Status ThreadTransport::Breach(std::string_view what) {
  const absl::Status error = absl::AbortedError(
      absl::StrCat("the transport's contract is broken: ", what));
  cluster_->Fail(self_, error, "failed");
  return error;
}

}  // namespace treecomm::internal
