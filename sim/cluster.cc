#include "treecomm/sim/cluster.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/sim/diagnosis.h"
#include "treecomm/sim/system.h"

namespace treecomm::internal {
namespace {

thread_local const Cluster* cluster_of_this_thread = nullptr;
thread_local SimThread* current_thread = nullptr;

}  // namespace

SimThread* Cluster::ThisThread(int rank) const {
  const bool known =
      cluster_of_this_thread == this && current_thread->rank == rank;
  return known ? current_thread : nullptr;
}

void Cluster::BeginThread(SimThread& thread, Lock& lock) {
  cluster_of_this_thread = this;
  current_thread = &thread;
  scheduler_->Begin(thread, lock);
}

void Cluster::AwaitProgress(SimThread& thread, const SimThread& worker,
                            Lock& lock) {
  thread.awaited = &worker;
  scheduler_->Sleep(thread, lock);
}

void Cluster::ReportProgress(const SimThread& worker) {
  const auto wake = [&](SimThread& thread) {
    if (thread.awaited != &worker) return;
    thread.awaited = nullptr;
    scheduler_->Wake(thread);
  };
  wake(ranks_[worker.rank].thread);
  for (SimThread* other : ranks_[worker.rank].workers) wake(*other);
}

Lock Cluster::Acquire() {
  Lock lock(mutex_, std::defer_lock);
  if (!spins_ || !Spin([&] { return lock.try_lock(); })) lock.lock();
  return lock;
}

void Cluster::Wait(Endpoint& endpoint, Lock& lock) {
  if (spins_) {
    const auto signalled = [&, seen = endpoint.signals.load()] {
      return endpoint.signals.load(std::memory_order_relaxed) != seen;
    };
    lock.unlock();
    Spin(signalled);
    lock = Acquire();
    if (signalled()) return;
  }
  Park(endpoint, lock);
}

void Cluster::Park(Endpoint& endpoint, Lock& lock) {
  endpoint.sleeper = ThisThread(endpoint.world_rank);
  if (endpoint.sleeper != nullptr) endpoint.sleeper->parked_in = &endpoint;
  endpoint.parked = true;
  const bool timed =
      endpoint.activity == Endpoint::Activity::kSlots || endpoint.unmet > 0;
  if (scheduler_->Park(endpoint, timed, lock)) return;
  if (endpoint.Awaited().empty()) {  // Everyone came at the last moment.
    Signal(endpoint);
    return;
  }
  const std::string report = DescribeTimeout(ranks_, endpoint);
  Fail(endpoint, absl::DeadlineExceededError(report),
       {absl::StatusCode::kDeadlineExceeded, report});
}

void Cluster::Signal(Endpoint& endpoint) {
  endpoint.signals.store(endpoint.signals.load(std::memory_order_relaxed) + 1,
                         std::memory_order_relaxed);
  if (!endpoint.parked) return;
  endpoint.parked = false;
  scheduler_->Wake(endpoint);
  if (endpoint.sleeper != nullptr) endpoint.sleeper->parked_in = nullptr;
}

void Cluster::Fail(Endpoint& endpoint, const absl::Status& error,
                   CloseReason reason) {
  if (endpoint.closed) return;
  NoteFailure(endpoint.world_rank, error, /*released=*/false);
  Close(endpoint, error, std::move(reason));
  CloseWaiters({&endpoint});
}

void Cluster::Fail(Endpoint& endpoint, const absl::Status& error,
                   std::string_view did) {
  Fail(endpoint, error,
       {error.code(), absl::StrCat("rank ", endpoint.world_rank, " ", did, ": ",
                                   error.message())});
}

void Cluster::Leave(Endpoint& endpoint, const CloseReason& reason) {
  if (endpoint.closed) return;
  Close(endpoint, absl::AbortedError(reason.cause), reason);
  CloseWaiters({&endpoint});
}

void Cluster::LeaveAll(int rank, const CloseReason& reason) {
  const std::vector<Endpoint*>& open = ranks_[rank].endpoints;
  while (!open.empty()) Leave(*open.back(), reason);
}

void Cluster::FailIfPeerClosed(Endpoint& endpoint) {
  if (endpoint.group->closed == 0) return;
  if (endpoint.closed || Inherit(endpoint)) CloseWaiters({&endpoint});
}

void Cluster::BreakDeadlock(const Cycle& cycle) {
  const std::string report = DescribeDeadlock(ranks_, cycle);
  const absl::Status error = absl::DeadlineExceededError(report);
  for (Endpoint* endpoint : cycle) {
    NoteFailure(endpoint->world_rank, error, /*released=*/false);
    Close(*endpoint, error,
          {error.code(), absl::StrCat("there is a ", report)});
  }
  CloseWaiters(cycle);
}

void Cluster::NoteFailure(int rank, const absl::Status& error, bool released) {
  ranks_[rank].failures.push_back({++failures_, released, error});
}

void Cluster::Close(Endpoint& endpoint, const absl::Status& error,
                    CloseReason reason) {
  RankState& rank = ranks_[endpoint.world_rank];
  endpoint.error = error;
  endpoint.reason = std::move(reason);
  endpoint.met_at = std::max(endpoint.met_at, rank.clock.load());
  endpoint.closed = true;
  ++endpoint.group->closed;
  std::erase(rank.endpoints, &endpoint);
}

bool Cluster::Inherit(Endpoint& endpoint) {
  std::vector<const Endpoint*> awaited = endpoint.Awaited();
  const Endpoint* culprit = nullptr;
  for (const Endpoint* peer : awaited) {
    if (!peer->closed) continue;
    if (culprit == nullptr ||
        (culprit->reason.inherited && !peer->reason.inherited)) {
      culprit = peer;
    }
  }
  if (culprit == nullptr) return false;
  // Fellow victims were not late.
  std::erase_if(awaited, [&](const Endpoint* peer) {
    return peer != culprit && peer->closed && peer->reason.inherited;
  });
  const CloseReason& reason = culprit->reason;
  std::string text = absl::StrCat(DescribeWait(endpoint, awaited), ", but ");
  if (reason.inherited) {
    absl::StrAppend(&text, "rank ", culprit->world_rank, " gave up because ");
  }
  const absl::Status error(reason.code, text + reason.cause);
  NoteFailure(endpoint.world_rank, error, /*released=*/true);
  endpoint.met_at = std::max(endpoint.met_at, culprit->met_at);
  Close(endpoint, error, {reason.code, reason.cause, /*inherited=*/true});
  return true;
}

void Cluster::CloseWaiters(std::vector<Endpoint*> closed) {
  for (size_t i = 0; i < closed.size(); ++i) {
    Endpoint& gone = *closed[i];
    Withdraw(gone);
    for (Endpoint& peer : gone.group->members) {
      if (peer.Awaits(gone) && !peer.closed && Inherit(peer)) {
        closed.push_back(&peer);
      }
    }
  }
}

void Cluster::Withdraw(Endpoint& endpoint) {
  Group& group = *endpoint.group;
  if (endpoint.activity == Endpoint::Activity::kSlots) {
    group.WithdrawSlot(endpoint.rank, endpoint.round);
  } else if (endpoint.activity == Endpoint::Activity::kBatch) {
    endpoint.batch.ShutAll();
    endpoint.unmet = 0;
    if (std::exchange(endpoint.gathering, false)) --group.gathering;
    if (group.first_gathering == &endpoint) group.first_gathering = nullptr;
  }
  Signal(endpoint);
}

}  // namespace treecomm::internal
