// A communicator's only way to its transport. It counts what passes, and closes
// for good at the first failure.

#ifndef TREECOMM_CORE_RUNTIME_LINK_H_
#define TREECOMM_CORE_RUNTIME_LINK_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/stats.h"

namespace treecomm::internal {

class Link {
 public:
  explicit Link(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)), size_(transport_->size()) {}

  Transport& transport() { return *transport_; }

  // These three may be called from any thread. Close returns its argument.
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  absl::Status status() const;
  absl::Status Close(absl::Status reason);

  // Passes on what the transport or the device returned, and closes on an
  // error, which becomes Aborted unless it is a passed deadline.
  absl::Status Check(absl::Status status) {
    if (status.ok()) [[likely]]
      return status;
    return Fail(status);
  }

  // `memory` holds the batch's buffers, in case it fails. Its bytes count as
  // control.
  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch,
                              std::shared_ptr<const void> memory);
  // After a failure the caller gives the batch's memory to Transport::Abandon.
  absl::Status Enqueue(const CallInfo& call, absl::Span<const Transfer> batch);

  // Only the thread in a call counts; any thread may read.
  void Count(const Stats& more) {
    Add(rounds_, more.rounds);
    Add(messages_, more.messages);
    Add(bytes_sent_, more.bytes_sent);
    Add(bytes_received_, more.bytes_received);
    Add(control_bytes_, more.control_bytes);
  }
  Stats stats() const {
    return {rounds_, messages_, bytes_sent_, bytes_received_, control_bytes_};
  }

 private:
  static void Add(std::atomic<int64_t>& counter, int64_t more) {
    counter.store(counter.load(std::memory_order_relaxed) + more,
                  std::memory_order_relaxed);
  }

  absl::Status Fail(const absl::Status& status);
  Stats Tally(absl::Span<const Transfer> batch) const;

  const std::unique_ptr<Transport> transport_;
  const int size_;

  std::atomic<bool> closed_ = false;
  mutable std::mutex mutex_;
  absl::Status reason_;

  std::atomic<int64_t> rounds_ = 0;
  std::atomic<int64_t> messages_ = 0;
  std::atomic<int64_t> bytes_sent_ = 0;
  std::atomic<int64_t> bytes_received_ = 0;
  std::atomic<int64_t> control_bytes_ = 0;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_LINK_H_
