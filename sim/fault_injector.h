// Counts each rank's transport calls and allocations, and says which of them
// meet a fault. Thread-safe.

#ifndef TREECOMM_SIM_FAULT_INJECTOR_H_
#define TREECOMM_SIM_FAULT_INJECTOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/sim/options.h"

namespace treecomm::internal {

class FaultInjector {
 public:
  static absl::Status Validate(int ranks, const SimOptions& options);

  FaultInjector(int ranks, const SimOptions& options);

  // The faults of a rank's next transport call, or next allocation.
  std::vector<Fault> NextCall(int rank) { return Next(rank, false); }
  std::vector<Fault> NextAllocation(int rank) { return Next(rank, true); }

  // Fills in the counts and the faults.
  void Report(SimReport& report);

 private:
  struct Rank {
    absl::Mutex mutex;
    int64_t calls ABSL_GUARDED_BY(mutex) = 0;
    int64_t allocations ABSL_GUARDED_BY(mutex) = 0;
    std::vector<Fault> script;
    std::vector<Fault> happened ABSL_GUARDED_BY(mutex);
  };

  std::vector<Fault> Next(int rank, bool allocation);

  const uint64_t seed_;
  const double rate_;
  std::vector<Rank> ranks_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_FAULT_INJECTOR_H_
