#include "treecomm/backends/p2p/transport.h"

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/leak_check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/backends/host/thread_worker.h"
#include "treecomm/backends/p2p/schedule.h"
#include "treecomm/backends/p2p/slot_exchange.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::p2p {
namespace {

absl::Status Destroyed() {
  return absl::AbortedError("the communicator was destroyed");
}

class ChannelTransport final : public Transport {
 public:
  ChannelTransport(std::string_view name, std::shared_ptr<Channel> channel)
      : name_(name),
        channel_(std::move(channel)),
        slots_(*channel_),
        schedule_(channel_->rank(), channel_->size(), channel_->tuning(),
                  channel_->nodes()) {}

  ~ChannelTransport() override {
    if (IsForked()) {
      absl::IgnoreLeak(new std::shared_ptr<Channel>(channel_));
    } else {
      channel_->Leave(Destroyed());
    }
  }

  int rank() const override { return channel_->rank(); }
  int size() const override { return channel_->size(); }
  int world_rank() const override { return channel_->address().rank; }
  TransportTraits traits() const override {
    const Tuning tuning = channel_->tuning();
    return {.name = name_,
            .direct_bytes = tuning.direct_bytes,
            .takes_scattered = tuning.takes_scattered};
  }
  std::vector<int> nodes() const override { return channel_->nodes(); }

  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override {
    TC_RETURN_IF_ERROR(CheckNotForked());
    return slots_.Exchange(call.deadline, mine, capacity, all);
  }

  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override {
    return RunBatch(batch, Tag::kControl, call.deadline);
  }

  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    return RunBatch(batch, Tag::kData, call.deadline);
  }

  absl::Status Synchronize(const CallInfo&) override {
    TC_RETURN_IF_ERROR(CheckNotForked());
    return channel_->Call([] { return absl::OkStatus(); });
  }

  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override {
    TC_RETURN_IF_ERROR(Synchronize(call));
    TC_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> child,
                        channel_->CreateChild());
    absl::Cleanup unless_used = [&] {
      SetConnecting(nullptr);
      child->Leave(Destroyed());
    };
    TC_ASSIGN_OR_RETURN(const std::vector<Address> all,
                        slots_.GatherValues(call.deadline, child->address()));
    SetConnecting(child);
    TC_RETURN_IF_ERROR(child->Connect(all, members, call.deadline));
    // Mapping memory involves no peer, so its failure must be told in this way.
    if (!channel_->nodes().empty()) {
      TC_RETURN_IF_ERROR(slots_.GatherValues(call.deadline, 0).status());
    }
    if (members.empty()) return std::unique_ptr<Transport>();
    SetConnecting(nullptr);
    std::move(unless_used).Cancel();
    return CreateTransport(name_, child);
  }

  void Abort(const absl::Status& reason) override {
    if (IsForked()) return;
    std::shared_ptr<Channel> child;
    {
      const MutexLock lock(mutex_);
      abort_reason_.Update(absl::AbortedError(reason.message()));
      child = connecting_;
    }
    channel_->Abort(reason);
    if (child != nullptr) child->Abort(reason);
  }

  void Abandon(std::shared_ptr<const void> memory) override {
    if (!IsForked()) channel_->Abandon(std::move(memory));
  }

  std::unique_ptr<Worker> CreateWorker() override {
    return !IsForked() && channel_->allows_any_thread() ? CreateThreadWorker()
                                                        : nullptr;
  }

 private:
  // The child of a fork shares its parent's sockets and memory. Whatever it did
  // with the channel, the other ranks would take for the parent's doing.
  bool IsForked() const { return ForkGeneration() != generation_; }
  absl::Status CheckNotForked() const {
    return IsForked() ? ForkedError() : absl::OkStatus();
  }

  absl::Status RunBatch(absl::Span<const Transfer> batch, Tag pairwise_tag,
                        const Deadline& deadline) {
    TC_RETURN_IF_ERROR(CheckNotForked());
    return channel_->Call([&] {
      TC_RETURN_IF_ERROR(schedule_.Build(batch, pairwise_tag));
      for (const Wave& wave : schedule_.waves()) {
        TC_RETURN_IF_ERROR(RunWave(wave, deadline));
      }
      return absl::OkStatus();
    });
  }

  absl::Status RunWave(const Wave& wave, const Deadline& deadline) {
    for (const Message& message : wave.receives) {
      channel_->Receive(message.peer, message.tag, message.dst, message.bytes,
                        /*received=*/nullptr);
    }
    for (const Message& message : wave.sends) {
      channel_->Send(message.peer, message.tag, message.src, message.bytes);
    }
    for (const Message& message : wave.relays) {
      if (message.after != Message::kNone) {
        TC_RETURN_IF_ERROR(channel_->WaitFor(message.after, deadline));
      }
      channel_->Send(message.peer, message.tag, message.src, message.bytes);
    }
    return channel_->WaitForAll(deadline);
  }

  // Makes an Abort, earlier or later, reach `child` too.
  void SetConnecting(const std::shared_ptr<Channel>& child) {
    absl::Status aborted;
    {
      const MutexLock lock(mutex_);
      connecting_ = child;
      aborted = abort_reason_;
    }
    if (child != nullptr && !aborted.ok()) child->Abort(aborted);
  }

  const std::string_view name_;
  const std::shared_ptr<Channel> channel_;
  const int generation_ = ForkGeneration();
  SlotExchange slots_;
  Schedule schedule_;

  absl::Mutex mutex_;
  absl::Status abort_reason_ ABSL_GUARDED_BY(mutex_);
  // The channel on which a Split is waiting.
  std::shared_ptr<Channel> connecting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Transport> CreateTransport(std::string_view name,
                                           std::shared_ptr<Channel> channel) {
  return std::make_unique<ChannelTransport>(name, std::move(channel));
}

}  // namespace treecomm::internal::p2p
