#include "treecomm/backends/shm/channel.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/shm/endpoint.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::shm {
namespace {

// What a rank's first channel shares with all that descend from it.
struct Shared {
  std::shared_ptr<Node> node;
  std::atomic<int32_t> next_id = 0;
};

class ShmChannel final : public p2p::Channel {
 public:
  explicit ShmChannel(std::shared_ptr<Shared> shared)
      : shared_(std::move(shared)), id_(shared_->next_id++) {}
  // The first, which is connected.
  ShmChannel(std::shared_ptr<Shared> shared, std::shared_ptr<Endpoint> endpoint)
      : shared_(std::move(shared)),
        id_(shared_->next_id++),
        rank_(shared_->node->index()),
        size_(shared_->node->size()),
        endpoint_(std::move(endpoint)),
        connected_(true) {}

  p2p::Address address() const override {
    return {shared_->node->index(), id_};
  }
  int rank() const override { return rank_; }
  int size() const override { return size_; }
  p2p::Tuning tuning() const override { return kTuning; }
  std::vector<int> nodes() const override { return std::vector<int>(size_); }
  bool allows_any_thread() const override { return true; }

  absl::StatusOr<std::shared_ptr<p2p::Channel>> CreateChild() override {
    return std::make_shared<ShmChannel>(shared_);
  }

  absl::Status Connect(absl::Span<const p2p::Address> all,
                       absl::Span<const int> members,
                       const Deadline&) override {
    if (members.empty()) return absl::OkStatus();
    std::vector<Endpoint::Member> list;
    for (const int member : members) {
      if (all[member].rank == address().rank) rank_ = size_;
      list.push_back({size_++, all[member].rank});
    }
    TC_ASSIGN_OR_RETURN(
        endpoint_,
        Endpoint::Open(shared_->node, std::move(list), all[members[0]].id));
    connected_ = true;
    return absl::OkStatus();
  }

  absl::Status Call(absl::FunctionRef<absl::Status()> body) override {
    return endpoint_->Call(body);
  }
  void Send(int peer, p2p::Tag tag, p2p::Source src, int bytes) override {
    endpoint_->Send(peer, tag, src, bytes);
  }
  void Receive(int peer, p2p::Tag tag, p2p::Destination dst, int bytes,
               int* received) override {
    endpoint_->Receive(peer, tag, dst, bytes, received);
  }
  absl::Status WaitFor(size_t index, const Deadline& deadline) override {
    return endpoint_->WaitFor(index, deadline);
  }
  absl::Status WaitForAll(const Deadline& deadline) override {
    return endpoint_->WaitForAll(deadline);
  }
  absl::Status CheckPeers() override { return endpoint_->CheckPeers(); }

  // Connect never waits, so there is nothing to end before it has returned.
  void Abort(const absl::Status& reason) override {
    if (connected_) endpoint_->Fail(reason);
  }
  void Leave(const absl::Status& reason) override {
    if (connected_) endpoint_->Leave(reason);
  }
  // Only the thread in a call touches its memory.
  void Abandon(std::shared_ptr<const void>) override {}

 private:
  const std::shared_ptr<Shared> shared_;
  const int32_t id_;
  int rank_ = 0;
  int size_ = 0;
  // Other threads read it only after they have seen `connected_`.
  std::shared_ptr<Endpoint> endpoint_;
  std::atomic<bool> connected_ = false;
};

}  // namespace

std::shared_ptr<p2p::Channel> CreateChannel(
    std::shared_ptr<Node> node, std::shared_ptr<Endpoint> endpoint) {
  auto shared = std::make_shared<Shared>();
  shared->node = std::move(node);
  return std::make_shared<ShmChannel>(std::move(shared), std::move(endpoint));
}

}  // namespace treecomm::internal::shm
