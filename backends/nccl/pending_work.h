// The batches of one communicator that the GPU has yet to finish, so that one
// which is stuck past its deadline is noticed although nobody waits for it.
//
// Never allocates after Open. The caller serializes, with the GPU current.

#ifndef TREECOMM_BACKENDS_NCCL_PENDING_WORK_H_
#define TREECOMM_BACKENDS_NCCL_PENDING_WORK_H_

#include <array>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::gpu {

// Whom a batch waits for. NCCL does not tell which of them is late.
class Peers {
 public:
  // Every rank.
  Peers() = default;
  explicit Peers(absl::Span<const Transfer> batch);

  absl::Status TimedOut(const CallInfo& call) const;

 private:
  std::array<int, 4> ranks_ = {};
  size_t count_ = 0;
  bool more_ = false;
};

class PendingWork {
 public:
  explicit PendingWork(CudaApi& cuda) : cuda_(cuda) {}
  PendingWork(const PendingWork&) = delete;
  PendingWork& operator=(const PendingWork&) = delete;

  absl::Status Open();
  void Close();

  bool empty() const { return size_ == 0; }

  // Notes what was just enqueued. With no room left, it takes the place of the
  // newest entry, which it follows on the stream.
  absl::Status Add(const CallInfo& call, const Peers& peers, Stream stream);

  // Forgets what is done, and fails if anything else is overdue.
  absl::Status Check();

 private:
  struct Entry {
    Event event = nullptr;
    CallInfo call;
    Peers peers;
  };

  Entry& at(size_t index) { return ring_[(oldest_ + index) % ring_.size()]; }
  absl::Status ForgetDone();
  const Entry* FindOverdue();

  CudaApi& cuda_;
  std::array<Entry, 8> ring_;
  size_t oldest_ = 0;
  size_t size_ = 0;
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_PENDING_WORK_H_
