// A GPU with addresses and no memory. The core never reads a GPU's memory, so
// it plans and counts workloads of any size on one.

#ifndef TREECOMM_SIM_HOLLOW_DEVICE_H_
#define TREECOMM_SIM_HOLLOW_DEVICE_H_

#include <memory>

#include "treecomm/core/backend/device.h"

namespace treecomm::internal {

// Batches do nothing, and Download is an error.
std::shared_ptr<Device> CreateHollowDevice();

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_HOLLOW_DEVICE_H_
