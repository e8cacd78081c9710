// The communicator that Explain assumes.

#ifndef TREECOMM_EXPLAIN_OPTIONS_H_
#define TREECOMM_EXPLAIN_OPTIONS_H_

#include <cstdint>

#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/sim/cost_model.h"

namespace treecomm::explain {

struct ExplainOptions {
  // The size of the communicator. Zero means just enough for the meshes.
  int ranks = 0;
  int64_t staging_bytes = CommunicatorOptions().staging_bytes;
  // By default the NCCL backend's.
  TransportTraits traits = {.direct_bytes = 1 << 20, .has_all_gather = true};
  CostModel cost_model = CostModel::H100();
};

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_OPTIONS_H_
