#include "treecomm/core/runtime/context.h"

#include <utility>

namespace treecomm::internal {
namespace {

// In one call each rank can bring a structure and a table of shapes.
constexpr size_t kSpareDescriptions = 256;
constexpr int64_t kMaxDescriptionBytes = int64_t{32} << 20;

constexpr size_t kMaxMemos = 256;
constexpr int64_t kMaxMemoBytes = int64_t{256} << 20;

}  // namespace

Context::Context(std::unique_ptr<Transport> transport,
                 std::shared_ptr<Device> device_in,
                 CommunicatorOptions options_in)
    : device(std::move(device_in)),
      link(std::move(transport)),
      options(std::move(options_in)),
      topology{link.transport().rank(), link.transport().size(),
               options.staging_bytes, link.transport().traits()},
      location(device->location()),
      slot_capacity(SlotCapacity(topology.size)),
      descriptions(kSpareDescriptions + 2 * static_cast<size_t>(topology.size),
                   kMaxDescriptionBytes),
      memos(kMaxMemos, kMaxMemoBytes) {}

}  // namespace treecomm::internal
