#include "treecomm/backends/host/host_device.h"

#include <cstring>
#include <utility>

#include "backends/host/pool.h"
#include "treecomm/backends/host/kernels.h"

namespace treecomm {
namespace {

template <typename Batch>
absl::Status RunNow(const Batch& batch) {
  internal::RunOnHost(batch);
  return absl::OkStatus();
}

template <typename Batch>
class StoredBatch final : public PreparedBatch {
 public:
  explicit StoredBatch(Batch batch) : batch_(std::move(batch)) {}

  absl::Status Run() override { return RunNow(batch_); }

 private:
  const Batch batch_;
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(const HostDeviceOptions& options)
      : pool_(options.max_idle_bytes) {}

  Location location() const override { return Location::Host(); }
  bool can_cast() const override { return true; }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return pool_.Allocate(bytes);
  }
  void ReleaseUnusedMemory() override { pool_.ReleaseUnusedMemory(); }

  absl::Status Run(const CopyBatch& batch) override { return RunNow(batch); }
  absl::Status Run(const ReduceBatch& batch) override { return RunNow(batch); }

  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const CopyBatch& batch) override {
    return std::make_unique<StoredBatch<CopyBatch>>(batch);
  }
  absl::StatusOr<std::unique_ptr<PreparedBatch>> Prepare(
      const ReduceBatch& batch) override {
    return std::make_unique<StoredBatch<ReduceBatch>>(batch);
  }

  absl::Status Upload(const CopyBatch& batch, std::byte* /*block*/,
                      int64_t /*bytes*/) override {
    return RunNow(batch);
  }

  absl::Status Download(const std::byte* src, std::byte* host_dst,
                        int64_t bytes) override {
    if (bytes > 0) std::memcpy(host_dst, src, bytes);
    return absl::OkStatus();
  }

  // No work is ever unfinished.
  void Retain(std::shared_ptr<const void> /*memory*/) override {}

  HostMemoryStats stats() const { return pool_.stats(); }

 private:
  internal::HostPool pool_;
};

}  // namespace

std::shared_ptr<Device> CreateHostDevice(const HostDeviceOptions& options) {
  return std::make_shared<HostDevice>(options);
}

std::optional<HostMemoryStats> GetHostMemoryStats(const Device& device) {
  const auto* host = dynamic_cast<const HostDevice*>(&device);
  if (host == nullptr) return std::nullopt;
  return host->stats();
}

}  // namespace treecomm
