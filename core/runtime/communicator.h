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

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/call/stats.h"
#include "treecomm/core/runtime/options.h"

namespace treecomm {

namespace internal {
struct CommunicatorState;
struct CommunicatorAccess;
}  // namespace internal

class Communicator {
 public:
  // For backends. Local: it does not talk to other ranks.
  static absl::StatusOr<Communicator> Create(
      std::unique_ptr<Transport> transport, std::shared_ptr<Device> device,
      const CommunicatorOptions& options = {});

  // One that was moved from may only be assigned to or destroyed.
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept;
  // Waits for the calls that were submitted.
  ~Communicator();

  int rank() const;
  int size() const;
  // The transport's name: "sim", "shm" or "nccl", for instance.
  std::string_view backend() const;
  // The other ranks that treecomm reaches through its own shared memory.
  std::vector<int> neighbours() const;
  // Where results are.
  Location location() const;
  Device& device() const;

  const CommunicatorOptions& options() const;
  // For later calls. It waits for those that were submitted.
  void set_timeout(absl::Duration timeout);

  Stats stats() const;

  // The latest 64 calls, oldest first, a line each: operation, sequence number,
  // source line, and outcome or that it is still running.
  std::string History() const;

  // OK while the communicator is usable, and afterwards why it closed.
  absl::Status status() const;

  // Closes the communicator. A blocked call, and every later one, is Aborted.
  void Abort(std::string_view reason = "Abort was called");

  // Waits for the calls that were submitted, and on a GPU for the work that
  // calls have enqueued. Reports a failure that closed the communicator.
  absl::Status Synchronize(Timeout timeout = {}, CallSite site = {});

 private:
  friend struct internal::CommunicatorAccess;

  Communicator(std::shared_ptr<internal::CommunicatorState> state,
               bool borrowed)
      : state_(std::move(state)), borrowed_(borrowed) {}

  std::shared_ptr<internal::CommunicatorState> state_;
  bool borrowed_;  // If set, the destructor waits for nothing.
};

namespace internal {

struct CommunicatorAccess {
  static const std::shared_ptr<CommunicatorState>& state(
      const Communicator& comm) {
    return comm.state_;
  }
  static Communicator Borrow(std::shared_ptr<CommunicatorState> state) {
    return {std::move(state), /*borrowed=*/true};
  }

  // For a binding's autograd, after a blocking call: the number of the latest
  // collective, and the sender's numbers of the latest trees to and from a
  // peer.
  static uint32_t LatestCollective(const Communicator& comm);
  static uint32_t LatestSent(const Communicator& comm, int dst);
  static uint32_t LatestReceived(const Communicator& comm, int src);
};

}  // namespace internal
}  // namespace treecomm

#endif  // TREECOMM_CORE_RUNTIME_COMMUNICATOR_H_
