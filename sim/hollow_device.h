// A GPU with addresses and no memory. The core never reads a GPU's memory, so
// it plans and counts workloads of any size on one.

#ifndef TREECOMM_SIM_HOLLOW_DEVICE_H_
#define TREECOMM_SIM_HOLLOW_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "treecomm/core/backend/device.h"

namespace treecomm::internal {

// Batches do nothing, and Download is an error.
class HollowDevice : public Device {
 public:
  Location location() const override { return Location::Cuda(0); }
  bool can_cast() const override { return true; }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  void ReleaseUnusedMemory() override {}

  absl::Status Run(const CopyBatch&) override { return absl::OkStatus(); }
  absl::Status Run(const ReduceBatch&) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch&) override;
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch&) override;

  absl::Status Upload(const CopyBatch&, std::byte*, int64_t) override {
    return absl::OkStatus();
  }
  absl::Status Download(const std::byte*, std::byte*, int64_t) override {
    return absl::FailedPreconditionError("a hollow device holds no data");
  }
  void Retain(std::shared_ptr<const void>) override {}

 private:
  // Above what a process can map, so that a stray access faults.
  std::atomic<uintptr_t> next_ = uintptr_t{1} << 55;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_HOLLOW_DEVICE_H_
