#include "treecomm/backends/gloo/channel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/backends/gloo/exit_guard.h"
#include "treecomm/backends/p2p/slot_exchange.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gloo {
namespace {

using Group = GlooLibrary::Group;
using Request = GlooLibrary::Request;
using std::chrono::milliseconds;

// A group deals tags over its network interfaces, and a timeout closes the
// connections of only one. Multiples of this all get the first of up to eight.
constexpr int kTagStep = 840;
constexpr int kUnansweredTag = p2p::kNumTags * kTagStep;

int GlooTag(p2p::Tag tag) { return static_cast<int>(tag) * kTagStep; }

// Zero would mean the group's own timeout, and centuries overflow in Gloo.
milliseconds TimeLeft(const Deadline& deadline) {
  constexpr milliseconds kLongest = std::chrono::hours(24 * 365 * 30);
  return std::clamp(
      std::chrono::ceil<milliseconds>(deadline.when() - Deadline::Clock::now()),
      milliseconds(1), kLongest);
}

// What a rank's first channel shares with all that descend from it.
struct Shared {
  std::shared_ptr<GlooLibrary> library;
  int rank = 0;
  std::atomic<int32_t> next_id = 0;
};

class GlooChannel final : public p2p::Channel,
                          public std::enable_shared_from_this<GlooChannel> {
 public:
  explicit GlooChannel(std::shared_ptr<Shared> shared)
      : shared_(std::move(shared)), id_(shared_->next_id++) {}

  p2p::Address address() const override { return {shared_->rank, id_}; }
  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_any_thread() const override { return true; }

  absl::StatusOr<std::shared_ptr<p2p::Channel>> CreateChild() override {
    return std::make_shared<GlooChannel>(shared_);
  }

  absl::Status Connect(absl::Span<const p2p::Address> all,
                       absl::Span<const int> members,
                       const Deadline& deadline) override {
    size_ = static_cast<int>(members.size());
    for (int i = 0; i < size_; ++i) {
      if (all[members[i]].rank == shared_->rank) rank_ = i;
    }
    if (size_ <= 1) return absl::OkStatus();
    TC_RETURN_IF_ERROR(
        Call([&] { return CreateGroup(all[members[0]], deadline); }));
    // No rank may close its connections while another is still connecting.
    return p2p::SlotExchange(*this, kTuning).GatherValues(deadline, 0).status();
  }

  absl::Status Call(absl::FunctionRef<absl::Status()> body) override {
    if (stopped_) return StopReason();
    if (size_ <= 1) return body();
    absl::Status status;
    const bool may_return = ExitGuard::Get().Run(this, [&] {
      shared_->library->WithLock([&] {
        status = body();
        if (status.ok()) return;
        Stop(status);
        CloseConnections();
        posted_.clear();
      });
    });
    if (!may_return) ExitGuard::SleepForever();
    return status;
  }

  void Send(int peer, p2p::Tag tag, const std::byte* src, int bytes) override {
    if (!post_error_.ok()) return;
    AddPosted(peer, group_->Send(peer, GlooTag(tag), src, bytes));
  }

  void Receive(int peer, p2p::Tag tag, std::byte* dst, int bytes,
               int* received) override {
    if (!post_error_.ok()) return;
    if (received != nullptr) *received = bytes;
    AddPosted(peer, group_->Receive(peer, GlooTag(tag), dst, bytes));
  }

  absl::Status WaitFor(size_t index, const Deadline& deadline) override {
    TC_RETURN_IF_ERROR(post_error_);
    Posted& message = posted_[index];
    if (message.request == nullptr) return absl::OkStatus();
    absl::Status status = message.request->Wait(TimeLeft(deadline));
    if (status.ok()) {
      message.request.reset();
      return status;
    }
    if (stopped_ || !deadline.Passed()) return Failure(message.peer, status);
    return absl::DeadlineExceededError(
        absl::StrCat("waited ", absl::FormatDuration(deadline.timeout()),
                     " for rank ", message.peer));
  }

  absl::Status WaitForAll(const Deadline& deadline) override {
    TC_RETURN_IF_ERROR(post_error_);
    for (size_t i = 0; i < posted_.size(); ++i) {
      TC_RETURN_IF_ERROR(WaitFor(i, deadline));
    }
    posted_.clear();
    return absl::OkStatus();
  }

  void Abort(const absl::Status& reason) override {
    Stop(reason);
    if (disconnected_) return;
    ExitGuard::Get().Run(nullptr, [&] {
      shared_->library->WithLock([&] { CloseConnections(); });
    });
  }

  // A failed call has destroyed its requests, so Gloo touches nothing of it.
  void Abandon(std::shared_ptr<const void>) override {}

  // The connections close when the channel is destroyed.
  void Leave(const absl::Status& reason) override { Stop(reason); }

 private:
  struct Posted {
    std::unique_ptr<Request> request;  // Null once it has ended.
    int peer;
  };

  // The group is named after its first member.
  absl::Status CreateGroup(p2p::Address first, const Deadline& deadline) {
    absl::StatusOr<std::unique_ptr<Group>> group = shared_->library->Connect(
        absl::StrCat(first.rank, ".", first.id), rank_, size_,
        TimeLeft(deadline), [weak = weak_from_this()] {
          const std::shared_ptr<GlooChannel> self = weak.lock();
          return self == nullptr || self->stopped_;
        });
    if (group.ok()) {
      group_ = std::move(*group);
      connected_ = true;
    }
    // An Abort that found no connections is seen here.
    if (stopped_) return StopReason();
    if (connected_) return absl::OkStatus();
    if (deadline.Passed()) {
      return absl::DeadlineExceededError(
          absl::StrCat("not every rank connected within ",
                       absl::FormatDuration(deadline.timeout()), ": ",
                       group.status().message()));
    }
    return absl::AbortedError(
        absl::StrCat("cannot connect the ranks: ", group.status().message()));
  }

  void AddPosted(int peer, absl::StatusOr<std::unique_ptr<Request>> request) {
    if (request.ok()) {
      posted_.push_back({*std::move(request), peer});
    } else {
      post_error_ = Failure(peer, request.status());
    }
  }

  absl::Status Failure(int peer, const absl::Status& from_gloo) {
    if (stopped_) return StopReason();
    return absl::AbortedError(absl::StrCat("the exchange with rank ", peer,
                                           " failed: ", from_gloo.message()));
  }

  // Makes later calls fail. The first reason stays.
  void Stop(const absl::Status& reason) {
    const MutexLock lock(mutex_);
    stop_reason_.Update(absl::AbortedError(reason.message()));
    stopped_ = true;
  }

  absl::Status StopReason() {
    const MutexLock lock(mutex_);
    return stop_reason_;
  }

  // Lets a receive time out, which ends the waits on this group, here and on
  // the peers. A receive from a peer that has closed fails without that effect,
  // so every peer is tried. From any thread, with the library's lock.
  void CloseConnections() {
    if (!connected_) return;
    std::byte unused;
    for (int peer = 0; peer < size_ && !disconnected_; ++peer) {
      if (peer == rank_) continue;
      const absl::StatusOr<std::unique_ptr<Request>> request =
          group_->Receive(peer, kUnansweredTag, &unused, 1);
      if (request.ok()) (*request)->Wait(milliseconds(1)).IgnoreError();
    }
    disconnected_ = true;
  }

  const std::shared_ptr<Shared> shared_;
  const int32_t id_;

  // Other threads read these only after they have seen `connected_`.
  int rank_ = 0;
  int size_ = 0;
  std::unique_ptr<Group> group_;  // Null if there is no other rank.
  std::atomic<bool> connected_ = false;
  std::atomic<bool> disconnected_ = false;

  // Of the running call.
  std::vector<Posted> posted_;
  absl::Status post_error_;

  absl::Mutex mutex_;
  std::atomic<bool> stopped_ = false;
  absl::Status stop_reason_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<p2p::Channel> CreateChannel(
    std::shared_ptr<GlooLibrary> library, int rank) {
  auto shared = std::make_shared<Shared>();
  shared->library = std::move(library);
  shared->rank = rank;
  return std::make_shared<GlooChannel>(std::move(shared));
}

}  // namespace treecomm::internal::gloo
