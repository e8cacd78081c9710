// The options of an NCCL communicator, and what a machine offers one.

#ifndef TREECOMM_BACKENDS_NCCL_OPTIONS_H_
#define TREECOMM_BACKENDS_NCCL_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "treecomm/core/runtime/options.h"

namespace treecomm {

struct NcclSystem {
  int gpus = 0;
  // The newest CUDA that the driver supports, and the CUDA that is linked in.
  // 12080 is 12.8.
  int driver_version = 0;
  int runtime_version = 0;
  int nccl_version = 0;  // 22809 is 2.28.9.

  // "8 GPUs, NCCL 2.28.9, CUDA runtime 13.0, driver for CUDA 13.0"
  std::string ToString() const;
};

// The callbacks run on the thread that calls an operation, and are kept for as
// long as the communicator and those split from it.
struct NcclOptions {
  CommunicatorOptions communicator = {};

  // If unset: the launcher's local rank, the GPU of an ncclComm_t, or else the
  // calling thread's current GPU.
  std::optional<int> gpu = {};

  // The stream that work is ordered on, asked for at every use. If unset, the
  // default stream. When the answer changes, the new stream waits for the old.
  // Streams must outlive the communicator.
  std::function<void*(int gpu)> stream = {};

  // Replaces treecomm's pool. Returns memory aligned to 64 bytes, for use on
  // `stream`. treecomm drops it on any thread, maybe while work that uses it is
  // still on that stream, so it must be freed in stream order, as by PyTorch's
  // allocator or cudaFreeAsync. After any error but Cancelled, it may be asked
  // again.
  std::function<absl::StatusOr<std::shared_ptr<void>>(int gpu, int64_t bytes,
                                                      void* stream)>
      allocate = {};

  // Where a launcher's ranks meet: a path that all of them can write. If empty,
  // $TREECOMM_ID_FILE, or else a hidden file in the working directory.
  std::string id_file = {};

  // If false, a new stream waits only for treecomm's own work on the old one,
  // and not for all that the caller has put there since. It needs `allocate`.
  bool waits_for_previous_stream = true;

  // ncclConfig_t::maxCTAs: the most thread blocks, and so channels, that NCCL
  // uses. Its buffers grow with those. Zero leaves the choice to NCCL.
  int max_ctas = 0;

  // Gives each dtype of a result a block of its own, as PyTorch needs to save
  // views of its memory. It can cost a launch. All ranks must set it alike.
  bool one_dtype_per_block = false;
};

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_NCCL_OPTIONS_H_
