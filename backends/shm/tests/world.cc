// An OpenWorld whose ranks are threads. Each maps the shared memory for itself.

#include "treecomm/backends/world.h"

#include <memory>

#include "absl/status/statusor.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/backends/shm/tests/job.h"
#include "treecomm/tests/thread_world.h"

namespace treecomm {

absl::StatusOr<std::unique_ptr<World>> OpenWorld() {
  return internal::CreateThreadWorld("shm", [] {
    return [job = internal::shm::NewJob()](int rank, int size) {
      return CreateShmTransport(job, rank, size);
    };
  });
}

}  // namespace treecomm
