#include "treecomm/backends/gloo/channel.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/backends/gloo/connections.h"
#include "treecomm/backends/gloo/exit_guard.h"
#include "treecomm/backends/p2p/closing.h"
#include "treecomm/backends/p2p/node_list.h"
#include "treecomm/backends/p2p/slot_exchange.h"
#include "treecomm/backends/shm/endpoint.h"
#include "treecomm/backends/shm/neighbours.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gloo {
namespace {

// A message costs about as much as copying 512 KiB, so they are few and large.
constexpr p2p::Tuning kTuning = {
    .segment_bytes = 4 << 20, .max_direct_ranks = 3, .direct_bytes = 512 << 10};

// What a rank's first channel shares with all that descend from it.
struct Shared {
  std::shared_ptr<GlooLibrary> library;
  int rank = 0;
  std::atomic<int32_t> next_id = 0;
  // Of the first channel's ranks.
  std::optional<p2p::NodeList> nodes;
  std::shared_ptr<shm::Node> node;  // Null if this rank has no neighbour.
};

class GlooChannel final : public p2p::Channel,
                          public std::enable_shared_from_this<GlooChannel> {
 public:
  explicit GlooChannel(std::shared_ptr<Shared> shared)
      : shared_(std::move(shared)), id_(shared_->next_id++) {}

  p2p::Address address() const override { return {shared_->rank, id_}; }
  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<int> nodes() const override { return nodes_; }
  bool allows_any_thread() const override { return true; }

  p2p::Tuning tuning() const override {
    if (nodes_.empty()) return kTuning;
    if (IsOneNode()) return shm::kTuning;
    p2p::Tuning mixed = kTuning;
    mixed.max_direct_ranks = 0;
    return mixed;
  }

  absl::StatusOr<std::shared_ptr<p2p::Channel>> CreateChild() override {
    return std::make_shared<GlooChannel>(shared_);
  }

  // In place of Connect, for the first channel.
  absl::Status ConnectFirst(int size, const GlooOptions& options) {
    rank_ = shared_->rank;
    size_ = size;
    shm::Neighbours found;
    if (size > 1) {
      const Deadline deadline = Deadline::After(options.timeout);
      TC_RETURN_IF_ERROR(ConnectGloo({0, id_}, deadline));
      TC_ASSIGN_OR_RETURN(
          found, shm::FindNeighbours(*this, options.neighbourhood, deadline));
      if (!found.failure.ok() && options.on_no_shared_memory) {
        options.on_no_shared_memory(found.failure);
      }
      SetNodes(found.nodes);
      SetEndpoint(std::move(found.endpoint));
      if (IsOneNode()) TC_RETURN_IF_ERROR(DropGloo(deadline));
    }
    shared_->nodes.emplace(size, found.nodes);
    shared_->node = std::move(found.node);
    return absl::OkStatus();
  }

  absl::Status Connect(absl::Span<const p2p::Address> all,
                       absl::Span<const int> members,
                       const Deadline& deadline) override {
    const p2p::NodeList& machines = *shared_->nodes;
    std::vector<int> lowest(machines.count(), -1);
    std::vector<int> nodes;
    std::vector<shm::Endpoint::Member> local;
    for (const int member : members) {
      const int original = all[member].rank;
      const int machine = machines.NodeOf(original);
      if (original == shared_->rank) rank_ = size_;
      if (lowest[machine] < 0) lowest[machine] = size_;
      nodes.push_back(lowest[machine]);
      if (machine == machines.NodeOf(shared_->rank)) {
        local.push_back({size_, machines.IndexOf(original)});
      }
      ++size_;
    }
    if (size_ <= 1) return absl::OkStatus();
    const bool needs_gloo = std::ssize(local) < size_;
    if (needs_gloo) TC_RETURN_IF_ERROR(ConnectGloo(all[members[0]], deadline));
    if (local.size() > 1) {
      const int32_t id = all[members[local[0].rank]].id;
      TC_ASSIGN_OR_RETURN(
          std::shared_ptr<shm::Endpoint> endpoint,
          shm::Endpoint::Open(shared_->node, std::move(local), id));
      SetEndpoint(std::move(endpoint));
    }
    SetNodes(nodes);
    // No rank may close its connections while another is still connecting.
    return needs_gloo ? Meet(deadline) : stop_.status();
  }

  absl::Status Call(absl::FunctionRef<absl::Status()> body) override {
    TC_RETURN_IF_ERROR(stop_.status());
    absl::Status status = endpoint_ != nullptr ? endpoint_->Call(body) : body();
    if (status.ok()) [[likely]]
      return status;
    Abort(status);
    ExitGuard::Get().SleepIfAnotherThreadExits();
    return status;
  }

  void Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) override {
    const bool is_local = IsNeighbour(peer);
    posted_.push_back(
        {is_local, is_local ? endpoint_->Send(peer, tag, src, bytes)
                            : gloo_->Send(peer, tag, src.data, bytes)});
  }

  void Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
               int* received) override {
    const bool is_local = IsNeighbour(peer);
    posted_.push_back(
        {is_local, is_local
                       ? endpoint_->Receive(peer, tag, dst, bytes, received)
                       : gloo_->Receive(peer, tag, dst.data, bytes, received)});
  }

  absl::Status WaitFor(size_t index, const Deadline& deadline) override {
    const Posted message = posted_[index];
    if (!message.is_local) {
      return Wait(message.number, [] { return true; }, deadline);
    }
    const auto is_finished = [&] {
      return endpoint_->IsFinished(message.number);
    };
    return Wait(0, is_finished, deadline);
  }

  absl::Status WaitForAll(const Deadline& deadline) override {
    posted_.clear();
    if (gloo_ != nullptr && gloo_->count() > 0) {
      if (const size_t count = gloo_->count_to_confirm(); count > 0) {
        TC_RETURN_IF_ERROR(Wait(count, [] { return true; }, deadline));
        gloo_->SendReceipts();
      }
      const auto all_finished = [&] { return endpoint_->AllFinished(); };
      TC_RETURN_IF_ERROR(Wait(gloo_->count(), all_finished, deadline));
      gloo_->Clear();
    }
    return endpoint_ != nullptr ? endpoint_->WaitForAll(deadline)
                                : absl::OkStatus();
  }

  absl::Status CheckPeers() override {
    return endpoint_ != nullptr ? endpoint_->CheckPeers() : absl::OkStatus();
  }

  void Abort(const absl::Status& reason) override {
    stop_.Set(reason);
    std::shared_ptr<shm::Endpoint> endpoint;
    std::shared_ptr<Connections> gloo;
    {
      const MutexLock lock(mutex_);
      endpoint = endpoint_;
      gloo = gloo_;
    }
    if (endpoint != nullptr) endpoint->Fail(reason);
    if (gloo != nullptr) gloo->Close(reason);
  }

  // A failed call has closed its connections, so Gloo touches nothing of it.
  void Abandon(std::shared_ptr<const void>) override {}

  // The connections close when the channel is destroyed.
  void Leave(const absl::Status& reason) override {
    stop_.Set(reason);
    if (endpoint_ != nullptr) endpoint_->Leave(reason);
  }

 private:
  struct Posted {
    bool is_local;
    size_t number;  // What the endpoint or the connections gave it.
  };

  bool IsNeighbour(int peer) const {
    return endpoint_ != nullptr && endpoint_->Reaches(peer);
  }
  bool IsOneNode() const { return std::ranges::count(nodes_, 0) == size_; }

  void SetNodes(const std::vector<int>& nodes) {
    if (p2p::NodeList(size_, nodes).count() < size_) nodes_ = nodes;
  }

  void SetEndpoint(std::shared_ptr<shm::Endpoint> endpoint) {
    if (endpoint != nullptr && gloo_ != nullptr) {
      gloo_->SetWake([endpoint] { endpoint->Wake(); });
    }
    const MutexLock lock(mutex_);
    endpoint_ = std::move(endpoint);
  }

  // The group is named after its first member.
  absl::Status ConnectGloo(p2p::Address first, const Deadline& deadline) {
    const std::weak_ptr<GlooChannel> weak = weak_from_this();
    absl::StatusOr<std::shared_ptr<Connections>> opened = Connections::Open(
        shared_->library, absl::StrCat(first.rank, ".", first.id), rank_, size_,
        deadline,
        [weak] {
          const std::shared_ptr<GlooChannel> self = weak.lock();
          return self == nullptr || self->stop_.is_set();
        },
        [weak] {
          if (const auto self = weak.lock()) self->Abort(ProcessExits());
        });
    ExitGuard::Get().SleepIfAnotherThreadExits();
    if (opened.ok()) {
      const MutexLock lock(mutex_);
      gloo_ = *opened;
    }
    // An Abort that found no connections is seen here.
    TC_RETURN_IF_ERROR(stop_.status());
    return opened.status();
  }

  absl::Status Meet(const Deadline& deadline) {
    return p2p::SlotExchange(*this).GatherValues(deadline, 0).status();
  }

  // Once every rank is done with it, which they say through shared memory.
  absl::Status DropGloo(const Deadline& deadline) {
    TC_RETURN_IF_ERROR(Meet(deadline));
    std::shared_ptr<Connections> dropped;
    const MutexLock lock(mutex_);
    dropped.swap(gloo_);
    return absl::OkStatus();
  }

  // Waits for the first `count` messages on Gloo and, with an endpoint, for
  // `local_done`. Messages of both kinds move meanwhile.
  absl::Status Wait(size_t count, absl::FunctionRef<bool()> local_done,
                    const Deadline& deadline) {
    if (endpoint_ == nullptr) return gloo_->Wait(count, deadline);
    if (gloo_ == nullptr) return endpoint_->WaitUntil(local_done, deadline);
    gloo_->Start(deadline);
    const auto has_ended = [&] {
      return (gloo_->HasEnded(count) && local_done()) || gloo_->HasFailed();
    };
    TC_RETURN_IF_ERROR(endpoint_->WaitUntil(has_ended, deadline));
    return gloo_->Result(count, deadline);
  }

  const std::shared_ptr<Shared> shared_;
  const int32_t id_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<int> nodes_;
  std::vector<Posted> posted_;
  p2p::StopFlag stop_;

  // The calling thread sets these under the mutex, and reads them without it.
  absl::Mutex mutex_;
  std::shared_ptr<shm::Endpoint> endpoint_;  // Null with no neighbour.
  std::shared_ptr<Connections> gloo_;        // Null with only neighbours.
};

}  // namespace

absl::StatusOr<std::shared_ptr<p2p::Channel>> OpenChannel(
    std::shared_ptr<GlooLibrary> library, int rank, int size,
    const GlooOptions& options) {
  auto shared = std::make_shared<Shared>();
  shared->library = std::move(library);
  shared->rank = rank;
  auto channel = std::make_shared<GlooChannel>(std::move(shared));
  TC_RETURN_IF_ERROR(channel->ConnectFirst(size, options));
  return channel;
}

}  // namespace treecomm::internal::gloo
