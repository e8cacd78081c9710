// The benchmarks' use of MPI. Where none is installed, without_mpi.cc defines
// these functions, and they say so.

#ifndef TREECOMM_BENCH_HARNESS_WITH_MPI_H_
#define TREECOMM_BENCH_HARNESS_WITH_MPI_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/world.h"
#include "treecomm/bench/harness/flat.h"

namespace treecomm::bench {

absl::StatusOr<std::unique_ptr<World>> OpenMpi();

// MPI's blocking collectives on the first `ranks` processes, which all call
// this, for buffers of up to `max_bytes`.
absl::StatusOr<std::unique_ptr<Flat>> CreateMpiFlat(int ranks,
                                                    int64_t max_bytes);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_WITH_MPI_H_
