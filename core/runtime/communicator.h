// One rank's handle on a group of ranks. The operations are free functions that
// take it first.
//
//   absl::Status Step(Communicator& comm) {
//     Tree batch = comm.rank() == 0 ? NextBatch() : Tree();
//     absl::StatusOr<Tree> mine = Broadcast(comm, batch);
//     ...
//
// A backend creates it. One thread uses it at a time, and a second gets an
// error; Abort, status, stats and History may be called from any thread.

#ifndef TREECOMM_CORE_RUNTIME_COMMUNICATOR_H_
#define TREECOMM_CORE_RUNTIME_COMMUNICATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/stats.h"
#include "treecomm/core/runtime/trace.h"

namespace treecomm {

namespace internal {
struct Context;
struct CommunicatorAccess;
}  // namespace internal

// How long one call may wait. Unset means the communicator's timeout, and
// absl::InfiniteDuration() means for ever.
using Timeout = std::optional<absl::Duration>;

struct CommunicatorOptions {
  absl::Duration timeout = absl::Minutes(10);
  // The most that a call uses beside its inputs and results. A call that could
  // need more takes more rounds. At least 4 KiB, and the same on every rank.
  int64_t staging_bytes = int64_t{64} << 20;
  // If set, records every call and its phases.
  std::shared_ptr<Trace> trace = {};
};

class Communicator {
 public:
  // For backends. Local: it does not talk to other ranks.
  static absl::StatusOr<Communicator> Create(
      std::unique_ptr<Transport> transport, std::shared_ptr<Device> device,
      const CommunicatorOptions& options = {});

  // One that was moved from may only be assigned to or destroyed.
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept = default;

  int rank() const;
  int size() const;
  // The transport's name: "sim", "mpi" or "nccl", for instance.
  std::string_view backend() const;
  // Where results are.
  Location location() const;
  Device& device() const;

  const CommunicatorOptions& options() const;
  void set_timeout(absl::Duration timeout);

  Stats stats() const;

  // The latest 64 calls, oldest first, a line each: operation, sequence number,
  // source line, and outcome or that it is still running.
  std::string History() const;

  // OK while the communicator is usable, and afterwards why it closed.
  absl::Status status() const;

  // Closes the communicator. A blocked call, and every later one, is Aborted.
  void Abort(std::string_view reason = "Abort was called");

  // Waits for the work that calls have enqueued, and reports its failure. On
  // the host, work is done when a call returns.
  absl::Status Synchronize(Timeout timeout = {}, CallSite site = {});

 private:
  friend struct internal::CommunicatorAccess;

  explicit Communicator(std::shared_ptr<internal::Context> context);

  std::shared_ptr<internal::Context> context_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_RUNTIME_COMMUNICATOR_H_
