#include "treecomm/backends/gloo/tests/stand_in.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gloo {
namespace {

using Request = GlooLibrary::Request;

thread_local bool has_lock = false;

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "Gloo's stand-in: %s\n", rule);
  std::abort();
}

absl::Status ClosedError() { return absl::AbortedError("Connection closed"); }

struct Operation {
  int from;
  int to;
  int tag;
  const std::byte* src;  // Null for a receive.
  std::byte* dst;
  int bytes;
  bool ended = false;
  absl::Status status = {};
  bool destroyed = false;
};

// The connections between the ranks of one group.
class Network {
 public:
  Network(int size, int stuck_bytes)
      : stuck_bytes_(stuck_bytes), arrived_(size), closed_(size) {}

  absl::Status Connect(int rank, const Deadline& deadline,
                       const std::function<bool()>& cancelled) {
    const MutexLock lock(mutex_);
    Require(!arrived_.at(rank), "a name is used only once");
    arrived_[rank] = true;
    while (!mutex_.AwaitWithTimeout(absl::Condition(this, &Network::AllArrived),
                                    absl::Milliseconds(1))) {
      if (deadline.Passed() || cancelled()) {
        closed_[rank] = true;
        return absl::AbortedError("A rank has not arrived");
      }
    }
    if (std::count(closed_.begin(), closed_.end(), true) == 0) {
      return absl::OkStatus();
    }
    CloseLocked(rank);
    return ClosedError();
  }

  absl::Status Post(const std::shared_ptr<Operation>& operation) {
    Require(operation->from != operation->to, "a rank is not its own peer");
    const MutexLock lock(mutex_);
    if (closed_.at(operation->from) || closed_.at(operation->to)) {
      return ClosedError();
    }
    auto& queue = pending_[{operation->from, operation->to, operation->tag}];
    const bool sends = operation->src != nullptr;
    if (queue.empty() || (queue.front()->src != nullptr) == sends) {
      queue.push_back(operation);
      return absl::OkStatus();
    }
    Operation& send = sends ? *operation : *queue.front();
    Operation& receive = sends ? *queue.front() : *operation;
    Require(
        !send.destroyed && !receive.destroyed,
        "an unfinished request is destroyed only after its connection closes");
    Require(send.bytes <= receive.bytes, "a message fits its receive");
    if (send.bytes != stuck_bytes_) {
      std::memcpy(receive.dst, send.src, send.bytes);
      send.ended = receive.ended = true;
    }
    queue.pop_front();
    return absl::OkStatus();
  }

  absl::Status Wait(Operation& operation, absl::Duration timeout) {
    const Deadline deadline = Deadline::After(timeout);
    const MutexLock lock(mutex_);
    // Abseil's clock is not the monotonic one, by which Gloo waits.
    while (!mutex_.AwaitWithTimeout(
        absl::Condition(&operation.ended),
        absl::FromChrono(deadline.when() - Deadline::Clock::now()))) {
      if (!deadline.Passed()) continue;
      CloseLocked(operation.src != nullptr ? operation.from : operation.to);
      return absl::AbortedError("Timed out");
    }
    return operation.status;
  }

  void Destroy(Operation& operation) {
    const MutexLock lock(mutex_);
    operation.destroyed = true;
  }

  void Close(int rank) {
    const MutexLock lock(mutex_);
    CloseLocked(rank);
  }

 private:
  bool AllArrived() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return std::count(arrived_.begin(), arrived_.end(), false) == 0;
  }

  void CloseLocked(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    closed_[rank] = true;
    for (auto& [key, queue] : pending_) {
      if (std::get<0>(key) != rank && std::get<1>(key) != rank) continue;
      for (const std::shared_ptr<Operation>& operation : queue) {
        operation->ended = true;
        operation->status = ClosedError();
      }
      queue.clear();
    }
  }

  const int stuck_bytes_;
  // Also guards the operations.
  absl::Mutex mutex_;
  std::vector<bool> arrived_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> closed_ ABSL_GUARDED_BY(mutex_);
  // By sender, receiver and tag. A queue has only sends or only receives.
  std::map<std::tuple<int, int, int>, std::deque<std::shared_ptr<Operation>>>
      pending_ ABSL_GUARDED_BY(mutex_);
};

class StandInRequest final : public Request {
 public:
  StandInRequest(std::shared_ptr<Network> network,
                 std::shared_ptr<Operation> operation)
      : network_(std::move(network)), operation_(std::move(operation)) {}

  ~StandInRequest() override { network_->Destroy(*operation_); }

  absl::Status Wait(std::chrono::milliseconds timeout) override {
    Require(has_lock, "a wait needs the lock");
    Require(timeout.count() > 0, "a timeout is positive");
    Require(!std::exchange(waited_, true), "a request is waited for once");
    return network_->Wait(*operation_, absl::FromChrono(timeout));
  }

 private:
  const std::shared_ptr<Network> network_;
  const std::shared_ptr<Operation> operation_;
  bool waited_ = false;
};

class StandInGroup final : public GlooLibrary::Group {
 public:
  StandInGroup(std::shared_ptr<Network> network, int rank)
      : network_(std::move(network)), rank_(rank) {}
  ~StandInGroup() override { network_->Close(rank_); }

  absl::StatusOr<std::unique_ptr<Request>> Send(int peer, int tag,
                                                const std::byte* src,
                                                int bytes) override {
    return Post({rank_, peer, tag, src, nullptr, bytes});
  }

  absl::StatusOr<std::unique_ptr<Request>> Receive(
      int peer, int tag, std::byte* dst, int bytes,
      std::shared_ptr<const void>) override {
    return Post({peer, rank_, tag, nullptr, dst, bytes});
  }

 private:
  absl::StatusOr<std::unique_ptr<Request>> Post(Operation what) {
    Require(has_lock, "a send or a receive needs the lock");
    Require(what.tag >= 0, "a tag is not negative");
    auto operation = std::make_shared<Operation>(std::move(what));
    if (absl::Status status = network_->Post(operation); !status.ok()) {
      return status;
    }
    return std::make_unique<StandInRequest>(network_, std::move(operation));
  }

  const std::shared_ptr<Network> network_;
  const int rank_;
};

class StandIn final : public GlooLibrary {
 public:
  explicit StandIn(int stuck_bytes) : stuck_bytes_(stuck_bytes) {}

  // Each rank would have a lock of its own, so this excludes nobody.
  void WithLock(absl::FunctionRef<void()> body) override {
    Require(!std::exchange(has_lock, true), "the lock is not taken twice");
    body();
    has_lock = false;
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(
      std::string_view name, int rank, int size,
      std::chrono::milliseconds timeout,
      std::function<bool()> cancelled) override {
    Require(has_lock, "connecting needs the lock");
    std::shared_ptr<Network> network;
    {
      const MutexLock lock(mutex_);
      std::shared_ptr<Network>& entry = networks_[std::string(name)];
      if (entry == nullptr)
        entry = std::make_shared<Network>(size, stuck_bytes_);
      network = entry;
    }
    if (absl::Status status = network->Connect(
            rank, Deadline::After(absl::FromChrono(timeout)), cancelled);
        !status.ok()) {
      return status;
    }
    return std::make_unique<StandInGroup>(std::move(network), rank);
  }

 private:
  const int stuck_bytes_;
  absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Network>> networks_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<GlooLibrary> CreateStandIn(int stuck_bytes) {
  return std::make_shared<StandIn>(stuck_bytes);
}

}  // namespace treecomm::internal::gloo
