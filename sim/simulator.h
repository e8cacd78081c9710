// Runs a program on many ranks in one process, a thread for each.
//
//   absl::Status status = Simulate(4, [](Communicator& comm) {
//     return Barrier(comm);
//   });
//
// Nothing hangs: a rank that waits for one that has returned, or ranks that
// wait for each other, get DeadlineExceeded at once, and it says who waits for
// whom and where. Tensors are in host memory. Any thread may call these
// functions, and several at once.

#ifndef TREECOMM_SIM_SIMULATOR_H_
#define TREECOMM_SIM_SIMULATOR_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/sim/options.h"  // IWYU pragma: export

namespace treecomm {

// Calls `fn` on every rank, and waits for all. A rank's communicators close
// when its `fn` returns.
//
// Returns the error of the rank that failed first, not of those that it
// released, with its code and with the rank in front: "rank 2: ...". Ranks with
// that same error are named with it. An exception that leaves `fn` is Internal.
// The error of a seeded run ends with how to replay it.
absl::Status Simulate(int ranks,
                      absl::FunctionRef<absl::Status(Communicator&)> fn,
                      const SimOptions& options = {});

// Simulates under `count` seeds, from `options.seed` or else 0, and stops at
// the first error. With TREECOMM_SEED in the environment it runs that seed
// alone.
absl::Status SimulateSeeds(int ranks, int64_t count,
                           absl::FunctionRef<absl::Status(Communicator&)> fn,
                           const SimOptions& options = {});

}  // namespace treecomm

#endif  // TREECOMM_SIM_SIMULATOR_H_
