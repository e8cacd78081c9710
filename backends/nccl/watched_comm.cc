#include "treecomm/backends/nccl/watched_comm.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm::internal::gpu {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod(250);

// Once this is set, NCCL and CUDA may have run their exit handlers, and are
// left alone.
std::atomic<bool> exiting = false;

Comm LoadHandle(Comm& written_by_nccl) {
  return __atomic_load_n(&written_by_nccl, __ATOMIC_ACQUIRE);
}

// A group is closed even after a call in it has failed.
absl::Status PostGroup(NcclApi& nccl, Comm comm, int rank,
                       absl::Span<const Transfer> batch, Stream stream) {
  TC_RETURN_IF_ERROR(nccl.GroupStart());
  absl::Status status;
  for (Transfer transfer : batch) {
    if (transfer.kind == Transfer::Kind::kBroadcast && transfer.peer == rank) {
      transfer.dst = const_cast<std::byte*>(transfer.src);  // Not written.
    }
    status = nccl.Post(transfer, comm, stream);
    if (!status.ok()) break;
  }
  status.Update(nccl.GroupEnd());
  return status;
}

}  // namespace

// All that the watchdog touches. It may outlive the WatchedComm.
class WatchedComm::State {
 public:
  enum class Phase : uint8_t { kOpen, kDraining, kClosing, kClosed };

  State(Vendor libraries, int gpu)
      : vendor(std::move(libraries)), pending(*vendor.cuda), gpu_(gpu) {}

  absl::Status status() const {
    if (!failed_.load(std::memory_order_acquire)) return absl::OkStatus();
    return failure_;
  }

  absl::Status Fail(const absl::Status& reason) {
    const MutexLock lock(mutex_);
    if (!failed_) {
      failure_ = absl::IsDeadlineExceeded(reason)
                     ? reason
                     : absl::AbortedError(reason.message());
      failed_ = true;
      if (on_failure_) on_failure_(failure_);
    }
    return failure_;
  }

  void OnFailure(std::function<void(const absl::Status&)> callback) {
    const MutexLock lock(mutex_);
    on_failure_ = std::move(callback);
  }

  // Takes `memory` unless the communicator is gone.
  void KeepUntilClosed(std::shared_ptr<const void>& memory) {
    const MutexLock lock(mutex_);
    if (phase_ != Phase::kClosed) abandoned_.push_back(std::move(memory));
  }

  std::vector<std::shared_ptr<const void>> TakeAbandoned() {
    const MutexLock lock(mutex_);
    return std::exchange(abandoned_, {});
  }

  void Drain() {
    Enter(Phase::kDraining);
    const MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(this, &State::IsDrained));
  }

  // Returns false if patience ran out.
  bool AwaitClosed() {
    const MutexLock lock(mutex_);
    return mutex_.AwaitWithTimeout(absl::Condition(this, &State::IsClosed),
                                   vendor.close_patience);
  }

  void Watch() {
    const GpuScope scope(*vendor.cuda, gpu_);
    if (!scope.status().ok()) Fail(scope.status()).IgnoreError();
    vendor.cuda->RelaxCapture();
    while (Sleep()) {
      const std::unique_lock lock(calls, std::try_to_lock);
      if (!lock.owns_lock() || handle == nullptr || exiting) continue;
      if (absl::Status found = Check(); !found.ok()) Fail(found).IgnoreError();
    }
    if (const std::lock_guard lock(calls); !exiting) {
      if (handle != nullptr) TearDown();
      handle = nullptr;
      pending.Close();
    }
    Enter(Phase::kClosed);
  }

  // Gives enqueued work time to finish, and waits for the watchdog to leave
  // NCCL.
  void Settle(Deadline deadline) {
    const GpuScope scope(*vendor.cuda, gpu_);
    for (int64_t attempt = 0; !deadline.Passed(); ++attempt) {
      if (const std::unique_lock lock(calls, std::try_to_lock);
          lock.owns_lock() &&
          (handle == nullptr || !Check().ok() || pending.empty())) {
        return;
      }
      vendor.cuda->Pause(Awaited::kGpu, attempt);
    }
  }

  // The rest needs `calls`.

  absl::Status Check() {
    TC_RETURN_IF_ERROR(status());
    TC_RETURN_IF_ERROR(vendor.nccl->IsReady(handle).status());
    return pending.Check();
  }

  // Polls until NCCL's thread is done with `comm`, and has set `*result`.
  absl::Status AwaitReady(const CallInfo& call, const Peers& peers, Comm comm,
                          Comm* result = nullptr) {
    for (int64_t attempt = 0;; ++attempt) {
      vendor.cuda->Pause(Awaited::kNcclThread, attempt);
      TC_ASSIGN_OR_RETURN(const bool ready, vendor.nccl->IsReady(comm));
      if (ready && (result == nullptr || LoadHandle(*result) != nullptr)) {
        return absl::OkStatus();
      }
      TC_RETURN_IF_ERROR(status());
      if (call.deadline.Passed()) return peers.TimedOut(call);
    }
  }

  const Vendor vendor;
  // Held over every NCCL call, so that an abort races none. It is mostly taken
  // with try_lock, for which Abseil has no scoped lock.
  std::mutex calls;
  Comm handle = nullptr;
  Comm child = nullptr;  // Where a split puts its result.
  PendingWork pending;

 private:
  bool MustClose() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return failed_ || phase_ != Phase::kOpen;
  }
  bool IsDrained() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return failed_ || phase_ >= Phase::kClosing;
  }
  bool IsClosed() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return phase_ == Phase::kClosed;
  }

  void Enter(Phase phase) {
    const MutexLock lock(mutex_);
    phase_ = std::max(phase_, phase);
  }

  // Returns false when it is time to close.
  bool Sleep() {
    const MutexLock lock(mutex_);
    return !mutex_.AwaitWithTimeout(absl::Condition(this, &State::MustClose),
                                    absl::FromChrono(kWatchPeriod));
  }

  absl::Status Finish() {
    // Bounds work that was given no deadline.
    const CallInfo call = {.deadline =
                               Deadline::After(CommunicatorOptions().timeout)};
    TC_RETURN_IF_ERROR(Check());
    for (int64_t attempt = 0; !pending.empty(); ++attempt) {
      if (call.deadline.Passed()) return Peers().TimedOut(call);
      vendor.cuda->Pause(Awaited::kGpu, attempt);
      TC_RETURN_IF_ERROR(Check());
    }
    Enter(Phase::kClosing);
    TC_RETURN_IF_ERROR(vendor.nccl->Finalize(handle));
    return AwaitReady(call, {}, handle);
  }

  void TearDown() {
    const bool finished = Finish().ok();
    Enter(Phase::kClosing);
    if (finished) return vendor.nccl->Destroy(handle);
    vendor.nccl->Abort(handle);
    if (Comm orphan = LoadHandle(child)) vendor.nccl->Abort(orphan);
  }

  const int gpu_;

  absl::Mutex mutex_;  // Taken after `calls`.
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kOpen;
  std::atomic<bool> failed_ = false;
  absl::Status failure_;  // Written once, before failed_.
  std::function<void(const absl::Status&)> on_failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<const void>> abandoned_ ABSL_GUARDED_BY(mutex_);
};

struct WatchedComm::Family {
  void Add(const std::shared_ptr<State>& state) {
    const MutexLock lock(mutex);
    std::erase_if(members, [](const auto& member) { return member.expired(); });
    members.push_back(state);
  }

  absl::Mutex mutex;
  std::vector<std::weak_ptr<State>> members ABSL_GUARDED_BY(mutex);
};

// After NCCL has started, so that this handler runs before its and CUDA's.
void WatchedComm::SettleAtExit(const std::shared_ptr<State>& state) {
  static Family* const all = new Family();
  all->Add(state);
  [[maybe_unused]] static const int kOnce = std::atexit([] {
    exiting = true;
    const MutexLock lock(all->mutex);
    for (const std::weak_ptr<State>& member : all->members) {
      if (const auto open = member.lock()) {
        open->Settle(Deadline::After(open->vendor.close_patience));
      }
    }
  });
}

WatchedComm::WatchedComm(std::shared_ptr<GpuDevice> device, int rank, int size)
    : device_(std::move(device)),
      rank_(rank),
      size_(size),
      state_(std::make_shared<State>(device_->vendor(), device_->gpu())),
      family_(std::make_shared<Family>()),
      watchdog_([state = state_] { state->Watch(); }) {
  family_->Add(state_);
}

void WatchedComm::FailFamily(const absl::Status& reason) {
  const MutexLock lock(family_->mutex);
  for (const std::weak_ptr<State>& member : family_->members) {
    if (const auto state = member.lock()) state->Fail(reason).IgnoreError();
  }
}

WatchedComm::~WatchedComm() {
  state_->Drain();
  if (!state_->AwaitClosed()) {
    watchdog_.detach();
    return;
  }
  watchdog_.join();
  for (std::shared_ptr<const void>& memory : state_->TakeAbandoned()) {
    device_->queue().Retain(std::move(memory));
  }
}

absl::Status WatchedComm::Exclusively(absl::FunctionRef<absl::Status()> calls) {
  TC_RETURN_IF_ERROR(status());
  const GpuScope scope(*state_->vendor.cuda, device_->gpu());
  // After a failure the watchdog holds the lock for as long as the abort takes.
  std::unique_lock lock(state_->calls, std::defer_lock);
  while (!lock.try_lock() && status().ok()) std::this_thread::yield();
  if (lock.owns_lock()) {
    absl::Status result = scope.status();
    result.Update(status());
    if (result.ok()) result = calls();
    if (result.ok()) return result;
    Fail(result).IgnoreError();
    lock.unlock();
  }
  state_->AwaitClosed();
  return status();
}

absl::Status WatchedComm::Init(const CallInfo& call, const UniqueId& id) {
  return Exclusively([&] {
    State& state = *state_;
    TC_RETURN_IF_ERROR(state.vendor.nccl->InitRank(
        id, rank_, size_, device_->max_ctas(), &state.handle));
    TC_RETURN_IF_ERROR(state.AwaitReady(call, {}, state.handle));
    SettleAtExit(state_);
    return state.pending.Open();
  });
}

absl::Status WatchedComm::Duplicate(const CallInfo& call, Comm foreign) {
  return Exclusively([&] {
    State& state = *state_;
    auto result = std::make_unique<Comm>(nullptr);
    absl::Status split = state.vendor.nccl->Split(
        foreign, 0, rank_, device_->max_ctas(), result.get());
    if (split.ok()) split = state.AwaitReady(call, {}, foreign, result.get());
    state.handle = LoadHandle(*result);
    // Only the owner of `foreign` can stop the split, which may still write.
    if (state.handle == nullptr) absl::IgnoreLeak(result.release());
    TC_RETURN_IF_ERROR(split);
    SettleAtExit(state_);
    return state.pending.Open();
  });
}

absl::StatusOr<std::shared_ptr<WatchedComm>> WatchedComm::Split(
    const CallInfo& call, absl::Span<const int> members) {
  TC_RETURN_IF_ERROR(Await(call));  // NCCL needs an idle parent.
  // A rank in no group gets a communicator to itself, and drops it.
  const absl::Span<const int> group =
      members.empty() ? absl::MakeConstSpan(&rank_, 1) : members;
  const auto key = static_cast<int>(
      std::find(group.begin(), group.end(), rank_) - group.begin());
  Comm handle = nullptr;
  TC_RETURN_IF_ERROR(Exclusively([&] {
    State& state = *state_;
    TC_RETURN_IF_ERROR(state.vendor.nccl->Split(
        state.handle, group.front(), key, device_->max_ctas(), &state.child));
    TC_RETURN_IF_ERROR(state.AwaitReady(call, {}, state.handle, &state.child));
    handle = std::exchange(state.child, nullptr);
    return absl::OkStatus();
  }));

  auto child = std::make_shared<WatchedComm>(device_, key,
                                             static_cast<int>(group.size()));
  std::vector<int> lowest(nodes_.size(), -1);  // By node.
  for (int rank = 0; !nodes_.empty() && rank < std::ssize(group); ++rank) {
    int& first = lowest[nodes_[group[rank]]];
    if (first < 0) first = rank;
    child->nodes_.push_back(first);
  }
  child->family_ = family_;
  family_->Add(child->state_);
  State& state = *child->state_;
  const absl::Status opened = child->Exclusively([&] {
    state.handle = std::exchange(handle, nullptr);
    TC_RETURN_IF_ERROR(state.AwaitReady(call, {}, state.handle));
    SettleAtExit(child->state_);
    return state.pending.Open();
  });
  if (handle != nullptr) state.vendor.nccl->Abort(handle);
  if (!opened.ok()) return Fail(opened);
  TC_RETURN_IF_ERROR(status());  // FailFamily may have come before the child.
  if (members.empty()) return nullptr;
  return child;
}

absl::Status WatchedComm::Launch(const CallInfo& call,
                                 absl::Span<const Transfer> batch) {
  State& state = *state_;
  const Peers peers(batch);
  const absl::Status launched =
      device_->queue().SubmitOrCapture([&](Stream stream, bool capturing) {
        return Exclusively([&] {
          if (!capturing) TC_RETURN_IF_ERROR(state.Check());
          TC_RETURN_IF_ERROR(PostGroup(*state.vendor.nccl, state.handle, rank_,
                                       batch, stream));
          // Until then the group is not on the stream, and nothing may follow.
          TC_RETURN_IF_ERROR(state.AwaitReady(call, peers, state.handle));
          return capturing ? absl::OkStatus()
                           : state.pending.Add(call, peers, stream);
        });
      });
  return launched.ok() ? launched : Fail(launched);
}

absl::Status WatchedComm::Await(const CallInfo& call, const Peers& peers) {
  TC_RETURN_IF_ERROR(status());
  const auto check = [&] {
    return Exclusively([&] { return state_->Check(); });
  };
  const absl::Status waited = device_->queue().Await(
      [&] { return call.deadline.Passed() ? peers.TimedOut(call) : check(); });
  // Work also ends when it is aborted.
  return waited.ok() ? check() : Fail(waited);
}

absl::Status WatchedComm::Check() {
  const absl::Status checked = device_->queue().Submit(
      [&](Stream) { return Exclusively([&] { return state_->Check(); }); });
  return checked.ok() ? checked : Fail(checked);
}

absl::Status WatchedComm::Fail(const absl::Status& reason) {
  return state_->Fail(reason);
}

absl::Status WatchedComm::status() const { return state_->status(); }

void WatchedComm::OnFailure(std::function<void(const absl::Status&)> callback) {
  state_->OnFailure(std::move(callback));
}

void WatchedComm::Abandon(std::shared_ptr<const void> memory) {
  state_->KeepUntilClosed(memory);
  device_->Retain(std::move(memory));
}

}  // namespace treecomm::internal::gpu
