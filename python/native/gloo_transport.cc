#include "treecomm/python/native/gloo_transport.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/python/native/arrays.h"

namespace treecomm::python {
namespace {

// Gloo ends the process if a message is longer than its receive, so kinds of
// message that ranks which disagree could confuse have different tags.
enum class Lane { kSlots, kControl, kData, kBroadcast, kUnanswered, kCount };

// Each rank takes a channel for what it receives on one communicator. A group
// deals tags over its network interfaces, and these all get the first.
constexpr int64_t kTagStep = 120;
constexpr int64_t kFirstTag = ((1 << 28) / kTagStep + 1) * kTagStep;
constexpr int64_t kTagsPerChannel = kTagStep * static_cast<int>(Lane::kCount);
constexpr int64_t kChannels =
    (std::numeric_limits<int32_t>::max() - kFirstTag) / kTagsPerChannel;

constexpr int64_t TagOf(int64_t channel, Lane lane) {
  return kFirstTag + channel * kTagsPerChannel +
         kTagStep * static_cast<int>(lane);
}

struct Member {
  int group_rank;
  int64_t channel;
};

struct Message {
  bool sends;
  int peer;
  Lane lane;
  const std::byte* data;
  int64_t bytes;
};

// What the transports on one group share.
struct Group {
  SharedObject send;
  SharedObject recv;
  SharedObject timedelta;
  std::atomic<int64_t> last_channel = 0;
};

// PyTorch retakes the GIL after a wait in a way that aborts the process once
// the interpreter is finalizing. So other threads are got out of PyTorch before
// that, and kept out. Nothing here has the GIL.
class ExitGate {
 public:
  static ExitGate& Get() {
    // The threads that are inside do not come along into a child process.
    static ExitGate* gate = nullptr;
    [[maybe_unused]] static const int registered = [] {
      const auto renew = [] { gate = new ExitGate; };
      renew();
      return pthread_atfork(nullptr, nullptr, renew);
    }();
    return *gate;
  }

  // Runs `body`, unless another thread has closed the gate. If one does so
  // meanwhile, it aborts `waiting`, which must then stay alive. False in both
  // cases.
  bool Pass(Transport* waiting, absl::FunctionRef<void()> body) {
    {
      const std::lock_guard lock(mutex_);
      if (IsClosedToThisThread()) return false;
      inside_.push_back(waiting);
    }
    std::unique_lock lock(mutex_, std::defer_lock);
    const auto leave = [&] {
      lock.lock();
      inside_.erase(std::ranges::find(inside_, waiting));
      left_.notify_all();
    };
    try {
      body();
    } catch (const std::exception&) {
      leave();
      throw;
    }
    leave();
    return !IsClosedToThisThread();
  }

  void Close() {
    constexpr std::chrono::seconds kPatience(10);
    std::unique_lock lock(mutex_);
    closer_ = std::this_thread::get_id();
    const std::vector<Transport*> waiting = inside_;
    lock.unlock();
    for (Transport* transport : waiting) {
      if (transport != nullptr) transport->Abort(absl::OkStatus());
    }
    lock.lock();
    left_.wait_for(lock, kPatience, [this] { return inside_.empty(); });
  }

 private:
  bool IsClosedToThisThread() const {
    return closer_ && *closer_ != std::this_thread::get_id();
  }

  std::mutex mutex_;
  std::condition_variable left_;
  std::vector<Transport*> inside_;
  std::optional<std::thread::id> closer_;
};

class GlooTransport final : public Transport {
 public:
  GlooTransport(std::shared_ptr<Group> group, std::vector<Member> members,
                int rank)
      : group_(std::move(group)), members_(std::move(members)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  int world_rank() const override { return members_[rank_].group_rank; }
  TransportTraits traits() const override {
    // A message costs about as much as copying this.
    return {.name = "gloo", .direct_bytes = int64_t{512} << 10};
  }

  // Bruck's all-gather: a rank doubles what it has in each step. Place i holds
  // the slot of the rank i before this one. Gloo lets a message be shorter than
  // its receive, so a slot that travels alone goes without its unused part.
  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override {
    slots_.resize(size() * capacity / sizeof(Aligned));
    auto* const slots = reinterpret_cast<std::byte*>(slots_.data());
    std::memcpy(slots, mine.data(), mine.size());
    for (int have = 1; have < size(); have *= 2) {
      const int count = std::min(have, size() - have);
      const auto bytes = static_cast<int64_t>(count * capacity);
      TC_RETURN_IF_ERROR(Exchange(
          call,
          {{false, Ahead(-have), Lane::kSlots, slots + have * capacity, bytes},
           {true, Ahead(have), Lane::kSlots, slots,
            count == 1 ? std::ssize(mine) : bytes}}));
    }
    for (int i = 0; i < size(); ++i) {
      all[Ahead(-i)] = {slots + i * capacity, capacity};
    }
    return absl::OkStatus();
  }

  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override {
    return Run(call, batch, Lane::kControl);
  }
  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    return Run(call, batch, Lane::kData);
  }
  absl::Status Synchronize(const CallInfo&) override {
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override {
    if (members.empty()) return nullptr;
    const int64_t channel = ++group_->last_channel;
    if (channel >= kChannels) {
      return absl::ResourceExhaustedError("the group has run out of tags");
    }
    std::vector<Member> chosen;
    chosen.reserve(members.size());
    std::vector<Message> messages;
    int rank = 0;
    for (const int member : members) {
      if (member == rank_) rank = static_cast<int>(chosen.size());
      chosen.push_back({members_[member].group_rank, channel});
      if (member == rank_) continue;
      for (const int64_t* number :
           {&std::as_const(chosen).back().channel, &channel}) {
        messages.push_back({number == &channel, member, Lane::kSlots,
                            reinterpret_cast<const std::byte*>(number),
                            sizeof(channel)});
      }
    }
    TC_RETURN_IF_ERROR(Exchange(call, messages));
    return std::make_unique<GlooTransport>(group_, std::move(chosen), rank);
  }

  void Abort(const absl::Status&) override {
    ExitGate::Get().Pass(nullptr, [this] { CloseConnections(); });
  }

 private:
  // A wait that times out closes the connections, which ends every other wait
  // here and on the peers.
  void CloseConnections() {
    if (aborted_.exchange(true) || Py_IsInitialized() == 0) return;
    static std::byte unused;
    const nb::gil_scoped_acquire gil;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank_) continue;
      try {
        Start({false, peer, Lane::kUnanswered, &unused, 1})
            .attr("wait")(MakeTimeout(std::chrono::milliseconds(1)));
      } catch (const nb::python_error&) {
        continue;  // As intended, or else that connection was closed before.
      }
    }
  }

  struct alignas(16) Aligned {
    std::byte bytes[16];
  };

  int Ahead(int steps) const { return (rank_ + steps + size()) % size(); }

  // Broadcasts go down binomial trees, all of them a step at a time. Sends and
  // receives go along with the first step.
  absl::Status Run(const CallInfo& call, absl::Span<const Transfer> batch,
                   Lane lane) {
    std::vector<Message> messages;
    for (int have = 1; have < size(); have *= 2) {
      messages.clear();
      for (const Transfer& transfer : batch) {
        const std::byte* data =
            transfer.src != nullptr ? transfer.src : transfer.dst;
        if (transfer.kind != Transfer::Kind::kBroadcast) {
          if (have > 1) continue;
          messages.push_back({transfer.kind == Transfer::Kind::kSend,
                              transfer.peer, lane, data, transfer.bytes});
          continue;
        }
        const int place = Ahead(-transfer.peer);
        const bool sends = place < have;
        if (sends ? place + have < size() : place < 2 * have) {
          messages.push_back({sends, Ahead(sends ? have : -have),
                              Lane::kBroadcast, data, transfer.bytes});
        }
      }
      TC_RETURN_IF_ERROR(Exchange(call, messages));
    }
    return absl::OkStatus();
  }

  nb::object Start(const Message& message) const {
    const Member& peer = members_[message.peer];
    const Member& receiver = message.sends ? peer : members_[rank_];
    nb::list tensors;
    tensors.append(
        MakeArray(Library::kTorch,
                  Check(Tensor::Wrap(const_cast<std::byte*>(message.data),
                                     DType::kU8, {message.bytes}))));
    return nb::handle((message.sends ? group_->send : group_->recv).get())(
        tensors, peer.group_rank, TagOf(receiver.channel, message.lane));
  }

  // Zero would mean the group's own timeout, and centuries overflow in Gloo.
  nb::object MakeTimeout(Deadline::Clock::duration left) const {
    constexpr double kLongest = 1e9;
    const std::chrono::duration<double> seconds =
        std::chrono::ceil<std::chrono::milliseconds>(left);
    return nb::handle(group_->timedelta.get())(
        0, std::clamp(seconds.count(), 0.001, kLongest));
  }

  absl::Status Exchange(const CallInfo& call,
                        absl::Span<const Message> messages) {
    if (messages.empty()) return absl::OkStatus();
    absl::Status status;
    const bool passed = ExitGate::Get().Pass(
        this, [&] { status = StartAndWait(call, messages); });
    if (passed) return status;
    while (true) pause();  // A daemon thread, and the program is ending.
  }

  absl::Status StartAndWait(const CallInfo& call,
                            absl::Span<const Message> messages) {
    const nb::gil_scoped_acquire gil;
    std::vector<std::pair<nb::object, int>> started;
    int peer = 0;
    try {
      // Receives first: a peer writes once it has heard of its receive.
      for (const bool sends : {false, true}) {
        for (const Message& message : messages) {
          if (message.sends != sends) continue;
          peer = message.peer;
          started.emplace_back(Start(message), peer);
        }
      }
      for (const auto& [work, other] : started) {
        peer = other;
        work.attr("wait")(
            MakeTimeout(call.deadline.when() - Deadline::Clock::now()));
      }
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      const bool was_aborted = aborted_;
      const std::string why = Capture(error);
      CloseConnections();  // Before the buffers of `started` go away.
      if (was_aborted)
        return absl::AbortedError("the communicator was aborted");
      if (call.deadline.Passed()) {
        return absl::DeadlineExceededError(
            absl::StrCat("waited for rank ", peer, " for ",
                         absl::FormatDuration(call.deadline.timeout())));
      }
      return absl::AbortedError(
          absl::StrCat("the exchange with rank ", peer, " failed: ", why));
    }
  }

  const std::shared_ptr<Group> group_;
  const std::vector<Member> members_;
  const int rank_;
  std::vector<Aligned> slots_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

std::unique_ptr<Transport> CreateGlooTransport(nb::handle backend) {
  auto group = std::make_shared<Group>();
  group->send = Share(backend.attr("send"));
  group->recv = Share(backend.attr("recv"));
  group->timedelta = Share(nb::module_::import_("datetime").attr("timedelta"));
  std::vector<Member> members(nb::cast<int>(backend.attr("size")()));
  for (int rank = 0; Member& member : members) member = {rank++, 0};
  return std::make_unique<GlooTransport>(std::move(group), std::move(members),
                                         nb::cast<int>(backend.attr("rank")()));
}

void EndGlooWaits() {
  WithoutGil([] { ExitGate::Get().Close(); });
}

}  // namespace treecomm::python
