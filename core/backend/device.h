// Owns one rank's memory, and runs batches of copies and reductions on it.
//
// Work is ordered on a stream, together with the transport's data plane, and
// may be unfinished when a call returns. The core never reads or writes the
// memory of a device that is not the host. A communicator shares its device
// with those split from it, so a device is thread-safe.

#ifndef TREECOMM_CORE_BACKEND_DEVICE_H_
#define TREECOMM_CORE_BACKEND_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"
#include "treecomm/core/tensor/location.h"

namespace treecomm {

// Device memory. The last reference may be dropped on any thread, while work
// that uses it is still on the stream, and after the device is destroyed.
using Buffer = std::shared_ptr<std::byte>;

// A batch made ready to run many times.
class PreparedBatch {
 public:
  // May be destroyed while a run is still on the stream.
  virtual ~PreparedBatch() = default;

  // Enqueues the batch. Never allocates or waits, so a graph can capture it.
  virtual absl::Status Run() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual Location location() const = 0;

  // `bytes` > 0 of uninitialised memory, aligned to at least 64 bytes, or
  // ResourceExhausted.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;

  // Gives pooled memory that nothing uses back to the system.
  virtual void ReleaseUnusedMemory() = 0;

  // Enqueue a batch within device memory. The batch itself, which is not
  // empty, is read before they return.
  virtual absl::Status Run(const CopyBatch& batch) = 0;
  virtual absl::Status Run(const ReduceBatch& batch) = 0;

  virtual absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch& batch) = 0;
  virtual absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch& batch) = 0;

  // Enqueues copies from host memory, which is read before the call returns.
  // Each destination is contiguous, and all lie in the `bytes` at `block`,
  // whose other bytes may be overwritten. Does not wait for the stream.
  virtual absl::Status Upload(const CopyBatch& batch, std::byte* block,
                              int64_t bytes) = 0;

  // Copies to host memory, and waits for that. The core synchronizes the
  // transport first, so this wait cannot depend on another rank.
  virtual absl::Status Download(const std::byte* src, std::byte* host_dst,
                                int64_t bytes) = 0;

  // Holds `memory` until the work enqueued so far is done.
  virtual void Retain(std::shared_ptr<const void> memory) = 0;

  // Whether it runs the casts of a CopyBatch.
  virtual bool can_cast() const { return false; }

  // For profilers. A device that is not the host gets these, properly nested,
  // around each call and each of its phases. `name` is of static lifetime.
  virtual void BeginRange(std::string_view /*name*/) {}
  virtual void EndRange() {}
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_BACKEND_DEVICE_H_
