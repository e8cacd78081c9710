// Runs one program on whichever backend the build chose.
//
//   absl::StatusOr<std::unique_ptr<World>> world = OpenWorld();
//   if (!world.ok()) ...
//   absl::Status status = (*world)->Run([](Communicator& comm) {
//     return Barrier(comm);
//   });
//
// Depend on @treecomm//backends, and choose with --@treecomm//:backend. Ranks
// are threads of this process, or the processes that a launcher started. In the
// second case every process makes the same calls, from one thread.

#ifndef TREECOMM_BACKENDS_WORLD_H_
#define TREECOMM_BACKENDS_WORLD_H_

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/runtime/communicator.h"

namespace treecomm {

struct RunOptions {
  // Zero means World::default_ranks().
  int ranks = 0;
  CommunicatorOptions communicator = {};
};

class World {
 public:
  using RankFunction = absl::FunctionRef<absl::Status(Communicator&)>;

  virtual ~World() = default;

  virtual std::string_view backend() const = 0;

  // All the processes or GPUs that there are, and 2 on the simulator.
  virtual int default_ranks() const = 0;
  virtual int max_ranks() const = 0;

  // Whether rank 0 runs in this process, which should then do the printing.
  virtual bool has_rank_zero() const = 0;

  // Calls `function` on each of the first `options.ranks` ranks, with a new
  // communicator, and waits for those in this process. Returns the error of a
  // rank in this process, and names the rank. A communicator that closes does
  // not spoil later runs.
  virtual absl::Status Run(RankFunction function,
                           const RunOptions& options = {}) = 0;
};

// An error says why the backend cannot run here. There is no fall-back.
absl::StatusOr<std::unique_ptr<World>> OpenWorld();

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_WORLD_H_
