// The recorded steps of a prepared call, with every address fixed.

#ifndef TREECOMM_CORE_RUNTIME_PROGRAM_H_
#define TREECOMM_CORE_RUNTIME_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "treecomm/core/backend/device.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal {

// What keeps the memory of some work alive.
using Owners = std::vector<std::shared_ptr<const void>>;

struct Program {
  // A batch for the device or, without one, for the transport.
  struct Step {
    std::string_view phase;
    std::unique_ptr<PreparedBatch> batch;
    std::vector<Transfer> transfers;
  };

  // The peers of a prepared SendRecv, and the number that each sender gave it.
  struct Pairing {
    int dst;
    int src;
    uint32_t own_number;
    uint32_t src_number;
  };

  std::optional<Pairing> pairing;
  std::vector<Step> steps;
  std::shared_ptr<Owners> owners = std::make_shared<Owners>();
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_PROGRAM_H_
