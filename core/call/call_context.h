// What the protocol and the executor know of the call that they serve: its
// name and mode, and this rank's transport and device.

#ifndef TREECOMM_CORE_CALL_CALL_CONTEXT_H_
#define TREECOMM_CORE_CALL_CALL_CONTEXT_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/core/call/guarded_transport.h"
#include "treecomm/core/call/operation.h"
#include "treecomm/core/call/trace.h"
#include "treecomm/core/plan/plan.h"

namespace treecomm::internal {

// What a communicator has from its backend.
struct RankResources {
  RankResources(std::unique_ptr<Transport> transport,
                std::shared_ptr<Device> device, int64_t staging_bytes,
                std::shared_ptr<Trace> trace);

  // The device outlives the transport, which may use it.
  const std::shared_ptr<Device> device;
  GuardedTransport transport;
  const Topology topology;
  const Location location;
  const std::shared_ptr<Trace> trace;  // May be null.
};

enum class CallMode : uint8_t {
  kChecked,
  kUnchecked,  // Ranks do not agree first.
  kPrepares,   // They agree, and the work is kept instead of run.
};

class CallContext {
 public:
  CallContext(RankResources& resources, Operation operation, CallMode mode,
              CallSite site = {})
      : resources_(resources),
        operation_(operation),
        mode_(mode),
        observed_(resources.trace != nullptr || !resources.location.is_host()),
        uncut_(resources.topology.traits.wants_few_transfers && !unchecked()),
        info_{OperationName(operation, prepares()), 0, site} {}

  const Topology& topology() const { return resources_.topology; }
  int rank() const { return topology().rank; }
  int size() const { return topology().size; }
  GuardedTransport& transport() const { return resources_.transport; }
  Device& device() const { return *resources_.device; }
  Location location() const { return resources_.location; }

  Operation operation() const { return operation_; }
  bool unchecked() const { return mode_ == CallMode::kUnchecked; }
  bool prepares() const { return mode_ == CallMode::kPrepares; }
  CallInfo& info() { return info_; }

  // Whether large tensors travel whole, since none can need staging. Before the
  // agreement it speaks of the trees that this rank has noted, and after it of
  // those of all ranks.
  bool uncut() const { return uncut_; }
  void ForbidUncut() { uncut_ = false; }

  // InvalidArgument unless `rank` is one of the communicator's.
  absl::Status CheckRank(std::string_view role, int rank) const {
    return rank >= 0 && rank < size() ? absl::OkStatus() : NotARank(role, rank);
  }

  // For an error of this rank alone while others count on it: closes the
  // communicator. ToHost and ToDevice can run out of memory without that.
  absl::Status Fatal(const absl::Status& status) const {
    return status.ok() ? absl::OkStatus() : CloseFor(status);
  }
  template <typename T>
  absl::StatusOr<T> Fatal(absl::StatusOr<T> result) const {
    if (result.ok()) [[likely]]
      return result;
    return CloseFor(result.status());
  }

  // Device memory, or null for no bytes. A failure is fatal.
  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;

  // While it lives, a span of the call is marked for traces and profilers.
  class Phase {
   public:
    Phase(const CallContext& call, std::string_view name, uint64_t sequence = 0)
        : call_(call), name_(name), sequence_(sequence) {
      if (call.observed_) [[unlikely]]
        Begin();
    }
    Phase(const Phase&) = delete;
    Phase& operator=(const Phase&) = delete;
    ~Phase() {
      if (call_.observed_) [[unlikely]]
        End();
    }

   private:
    void Begin();
    void End();

    const CallContext& call_;
    const std::string_view name_;
    const uint64_t sequence_;
    int64_t begin_ = 0;
  };

 private:
  absl::Status NotARank(std::string_view role, int rank) const;
  absl::Status CloseFor(const absl::Status& error) const;

  RankResources& resources_;
  const Operation operation_;
  const CallMode mode_;
  const bool observed_;  // By a trace, or perhaps by a GPU's profiler.
  bool uncut_;
  CallInfo info_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_CALL_CALL_CONTEXT_H_
