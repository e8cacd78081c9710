// One nonblocking NCCL communicator, with deadlines and a watchdog.
//
// The watchdog is a thread that notices an asynchronous error or overdue work
// between calls, when the caller may itself be blocked on the stream. It alone
// aborts or destroys the communicator, since both can block without a bound.
//
// One thread calls at a time; Fail may come from any. The first failure of any
// method closes the communicator, and is what all later calls return.

#ifndef TREECOMM_BACKENDS_NCCL_WATCHED_COMM_H_
#define TREECOMM_BACKENDS_NCCL_WATCHED_COMM_H_

#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/gpu_device.h"
#include "treecomm/backends/nccl/pending_work.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::gpu {

class WatchedComm {
 public:
  // One of Init and Duplicate comes next.
  WatchedComm(std::shared_ptr<GpuDevice> device, int rank, int size);
  // Lets enqueued work finish, within its deadlines.
  ~WatchedComm();

  absl::Status Init(const CallInfo& call, const UniqueId& id);
  // `foreign` stays the caller's.
  absl::Status Duplicate(const CallInfo& call, Comm foreign);

  // As Transport::Split.
  absl::StatusOr<std::shared_ptr<WatchedComm>> Split(
      const CallInfo& call, absl::Span<const int> members);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::shared_ptr<GpuDevice>& device() const { return device_; }

  // As in Transport. A split gets its part of them.
  const std::vector<int>& nodes() const { return nodes_; }
  void set_nodes(std::vector<int> nodes) { nodes_ = std::move(nodes); }

  // Enqueues one group. It can be captured, and never allocates.
  absl::Status Launch(const CallInfo& call, absl::Span<const Transfer> batch);
  // Waits for everything on the stream.
  absl::Status Await(const CallInfo& call, const Peers& peers = {});
  // Looks for an asynchronous error or overdue work, without waiting.
  absl::Status Check();

  // Returns the first failure, and has the watchdog abort.
  absl::Status Fail(const absl::Status& reason);
  // Fails all that were split from the same first communicator too.
  void FailFamily(const absl::Status& reason);
  // OK until a failure has been noticed.
  absl::Status status() const;
  // `callback` runs on whichever thread fails first. It may be null.
  void OnFailure(std::function<void(const absl::Status&)> callback);

  // Keeps `memory` for as long as failed work may touch it.
  void Abandon(std::shared_ptr<const void> memory);

 private:
  class State;
  struct Family;

  static void SettleAtExit(const std::shared_ptr<State>& state);

  // Runs `calls` on NCCL, alone and with the GPU current. After a failure it
  // waits for the abort, so that NCCL's thread enqueues nothing afterwards.
  absl::Status Exclusively(absl::FunctionRef<absl::Status()> calls);

  const std::shared_ptr<GpuDevice> device_;
  const int rank_;
  const int size_;
  const std::shared_ptr<State> state_;  // Shared with the watchdog.
  std::shared_ptr<Family> family_;
  std::vector<int> nodes_;
  std::thread watchdog_;
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_WATCHED_COMM_H_
