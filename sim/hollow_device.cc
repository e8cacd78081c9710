#include "treecomm/sim/hollow_device.h"

#include "treecomm/core/base/bytes.h"

namespace treecomm::internal {
namespace {

class HollowBatch final : public PreparedBatch {
 public:
  absl::Status Run() override { return absl::OkStatus(); }
};

}  // namespace

absl::StatusOr<Buffer> HollowDevice::Allocate(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  const uintptr_t address = next_.fetch_add(AlignUp(bytes, kAlignment));
  return Buffer(reinterpret_cast<std::byte*>(address), [](std::byte*) {});
}

absl::StatusOr<std::unique_ptr<PreparedBatch>> HollowDevice::Prepare(
    const CopyBatch&) {
  return std::make_unique<HollowBatch>();
}

absl::StatusOr<std::unique_ptr<PreparedBatch>> HollowDevice::Prepare(
    const ReduceBatch&) {
  return std::make_unique<HollowBatch>();
}

}  // namespace treecomm::internal
