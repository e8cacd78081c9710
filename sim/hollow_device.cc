#include "treecomm/sim/hollow_device.h"

#include <atomic>
#include <cstdint>

namespace treecomm::internal {
namespace {

class HollowBatch final : public PreparedBatch {
 public:
  absl::Status Run() override { return absl::OkStatus(); }
};

class HollowDevice final : public Device {
 public:
  Location location() const override { return Location::Cuda(0); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    constexpr int64_t kAlignment = 256;
    const uintptr_t address =
        next_.fetch_add((bytes + kAlignment - 1) / kAlignment * kAlignment);
    return Buffer(reinterpret_cast<std::byte*>(address), [](std::byte*) {});
  }
  void ReleaseUnusedMemory() override {}

  absl::Status Run(const CopyBatch&) override { return absl::OkStatus(); }
  absl::Status Run(const ReduceBatch&) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch&) override {
    return std::make_unique<HollowBatch>();
  }
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch&) override {
    return std::make_unique<HollowBatch>();
  }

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

}  // namespace

std::shared_ptr<Device> CreateHollowDevice() {
  return std::make_shared<HollowDevice>();
}

}  // namespace treecomm::internal
