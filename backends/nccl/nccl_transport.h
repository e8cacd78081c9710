// The Transport on NCCL. Control goes over a host transport if there is one,
// and otherwise through pinned memory and NCCL, at one host wait a round.

#ifndef TREECOMM_BACKENDS_NCCL_NCCL_TRANSPORT_H_
#define TREECOMM_BACKENDS_NCCL_NCCL_TRANSPORT_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/watched_comm.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::gpu {

class NcclTransport final : public Transport {
 public:
  // `control` may be null. `comm` has no other user meanwhile.
  NcclTransport(std::shared_ptr<WatchedComm> comm, int world_rank,
                std::unique_ptr<Transport> control = nullptr);
  ~NcclTransport() override;

  int rank() const override { return comm_->rank(); }
  int size() const override { return comm_->size(); }
  int world_rank() const override { return world_rank_; }
  TransportTraits traits() const override;
  std::vector<int> nodes() const override {
    return control_ != nullptr && comm_->nodes().empty() ? control_->nodes()
                                                         : comm_->nodes();
  }

  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override;
  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override;
  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    return comm_->Launch(call, batch);
  }
  absl::Status Synchronize(const CallInfo& call) override {
    return comm_->Await(call);
  }
  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override;
  void Abort(const absl::Status& reason) override;
  void Abandon(std::shared_ptr<const void> memory) override;
  std::unique_ptr<Worker> CreateWorker() override {
    return comm_->device()->CreateWorker();
  }

 private:
  // The same bytes on both sides of the bus.
  struct Staging {
    Buffer host;
    Buffer device;
  };

  absl::StatusOr<Staging> AllocateStaging(int64_t bytes);
  absl::Status SlotsOverNccl(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all);
  absl::Status BatchOverNccl(const CallInfo& call,
                             absl::Span<const Transfer> batch);
  // Closes the communicator after an error, and gives the first cause.
  absl::Status CloseOnError(const absl::Status& status);

  const std::shared_ptr<WatchedComm> comm_;
  const int world_rank_;
  const std::unique_ptr<Transport> control_;
  Staging slots_;  // Every rank's, and then the one that is being sent.
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_NCCL_TRANSPORT_H_
