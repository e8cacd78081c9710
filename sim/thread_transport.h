// The Transport between threads. A receiver copies straight from the sender's
// memory, and every call is a rendezvous: nothing is buffered but slots.

#ifndef TREECOMM_SIM_THREAD_TRANSPORT_H_
#define TREECOMM_SIM_THREAD_TRANSPORT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "treecomm/core/backend/transport.h"
#include "treecomm/sim/cluster.h"
#include "treecomm/sim/group.h"

namespace treecomm::internal {

class alignas(kApart) ThreadTransport final : public Transport {
 public:
  // Claims a rank of `group`. The cluster's mutex is held.
  ThreadTransport(std::shared_ptr<Cluster> cluster,
                  std::shared_ptr<Group> group, int rank);
  ~ThreadTransport() override;

  int rank() const override { return self_.rank; }
  int size() const override { return size_; }
  int world_rank() const override { return self_.world_rank; }
  TransportTraits traits() const override { return cluster_->traits(); }
  std::vector<int> nodes() const override;

  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override;
  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override {
    return Run(call, Plane::kControl, batch);
  }
  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    return Run(call, Plane::kData, batch);
  }
  absl::Status Synchronize(const CallInfo& call) override;
  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override {
    return SplitThreads(call, members);
  }
  void Abort(const absl::Status& reason) override;
  std::unique_ptr<Worker> CreateWorker() override;

  absl::StatusOr<std::unique_ptr<ThreadTransport>> SplitThreads(
      const CallInfo& call, absl::Span<const int> members);
  Endpoint& endpoint() { return self_; }

 private:
  // Checks the arguments of ExchangeSlots, and allocates at the first call.
  absl::Status AdmitSlots(size_t used, size_t capacity, size_t views);
  void WakeSlotSleepers();
  absl::Status SleepForSlots(const CallInfo& call);

  absl::Status Run(const CallInfo& call, Plane plane,
                   absl::Span<const Transfer> transfers);
  // Meets the loaded batch with those of the peers that have arrived.
  void Post();
  void Meet(Endpoint& sender, Endpoint& receiver);
  void Gather();
  // Each does work that is met, with the mutex released meanwhile.
  void Pull(Lock& lock);
  void DoShare(Lock& lock);
  void FinishPart(Endpoint& endpoint);

  // Closes this endpoint for a breach of the contract. The mutex is held.
  absl::Status Breach(std::string_view what);

  const std::shared_ptr<Cluster> cluster_;
  const std::shared_ptr<Group> group_;
  Endpoint& self_;
  const int size_;
  size_t capacity_ = 0;
  uint64_t round_ = 0;
  uint64_t splits_ = 0;
  std::vector<int> pulling_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_THREAD_TRANSPORT_H_
