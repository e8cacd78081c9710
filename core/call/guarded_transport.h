// The core's only way to a communicator's transport. It counts what passes,
// closes for good at the first failure, and then starts nothing more on the
// transport.

#ifndef TREECOMM_CORE_CALL_GUARDED_TRANSPORT_H_
#define TREECOMM_CORE_CALL_GUARDED_TRANSPORT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/call/stats.h"

namespace treecomm::internal {

class GuardedTransport {
 public:
  explicit GuardedTransport(std::unique_ptr<Transport> transport);

  // These may be called from any thread. Close returns its argument.
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  absl::Status status() const;
  absl::Status Close(absl::Status reason);
  Stats stats() const {
    return {rounds_, messages_, bytes_sent_, bytes_received_, control_bytes_};
  }
  std::unique_ptr<Worker> CreateWorker();

  // Passes on what the transport or the device returned, and closes on an
  // error, which becomes Aborted unless it is a passed deadline.
  absl::Status Check(absl::Status status) {
    if (status.ok()) [[likely]]
      return status;
    return Fail(status);
  }

  // As in Transport. The caller counts what is in the slots.
  absl::Status ExchangeSlots(const CallInfo& call, Transport::Bytes mine,
                             size_t capacity, absl::Span<Transport::Bytes> all);
  // `memory` holds the batch's buffers, in case it fails.
  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch,
                              std::shared_ptr<const void> memory,
                              bool counted = true);
  // After a failure the caller gives the batch's memory to Abandon.
  // `less_padding` takes the bytes that are not payload out of the counters.
  absl::Status Enqueue(const CallInfo& call, absl::Span<const Transfer> batch,
                       const Stats& less_padding = {});
  absl::Status Synchronize(const CallInfo& call);
  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members);
  void Abandon(std::shared_ptr<const void> memory) {
    transport_->Abandon(std::move(memory));
  }
  int world_rank() const { return world_rank_; }
  // Once closed, the system's clock carries on from the last reading.
  int64_t Now();

  void Count(const Stats& more) {
    Add(rounds_, more.rounds);
    Add(messages_, more.messages);
    Add(bytes_sent_, more.bytes_sent);
    Add(bytes_received_, more.bytes_received);
    Add(control_bytes_, more.control_bytes);
  }

  // For setting up, and for the flat baselines of benchmarks.
  Transport& unguarded() { return *transport_; }

 private:
  // Only the thread in a call counts, so this needs no atomic addition.
  static void Add(std::atomic<int64_t>& counter, int64_t more) {
    counter.store(counter.load(std::memory_order_relaxed) + more,
                  std::memory_order_relaxed);
  }

  absl::Status CheckOpen() const {
    return closed() ? absl::AbortedError(status().message()) : absl::OkStatus();
  }
  absl::Status Fail(const absl::Status& status);
  Stats Tally(absl::Span<const Transfer> batch) const;

  const std::unique_ptr<Transport> transport_;
  const int rank_;
  const int size_;
  const int world_rank_;

  std::atomic<bool> closed_ = false;
  mutable absl::Mutex mutex_;
  absl::Status reason_ ABSL_GUARDED_BY(mutex_);

  std::atomic<int64_t> rounds_ = 0;
  std::atomic<int64_t> messages_ = 0;
  std::atomic<int64_t> bytes_sent_ = 0;
  std::atomic<int64_t> bytes_received_ = 0;
  std::atomic<int64_t> control_bytes_ = 0;

  // The transport's clock less the system's, at the last reading.
  std::atomic<int64_t> clock_offset_ = 0;
  // The transport's clock when one of its calls failed, or -1.
  std::atomic<int64_t> failed_at_ = -1;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_CALL_GUARDED_TRANSPORT_H_
