// The backends that a benchmark has built in.

#ifndef TREECOMM_BENCH_HARNESS_BACKEND_H_
#define TREECOMM_BENCH_HARNESS_BACKEND_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "treecomm/backends/world.h"

namespace treecomm::bench {

// The simulator, MPI where it is installed, or the backend of OpenWorld, which
// an empty name also gives. One that cannot run is an error.
absl::StatusOr<std::unique_ptr<World>> OpenBackend(std::string_view name);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_BACKEND_H_
