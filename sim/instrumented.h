// Wraps a rank's transport and device, to inject faults and to keep virtual
// time.

#ifndef TREECOMM_SIM_INSTRUMENTED_H_
#define TREECOMM_SIM_INSTRUMENTED_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "treecomm/core/backend/device.h"
#include "treecomm/sim/cluster.h"
#include "treecomm/sim/cost_model.h"
#include "treecomm/sim/fault_injector.h"
#include "treecomm/sim/options.h"
#include "treecomm/sim/thread_transport.h"

namespace treecomm::internal {

// What a batch reads and writes, for CostModel::KernelTime.
int64_t KernelBytes(const CopyBatch& batch);
int64_t KernelBytes(const ReduceBatch& batch);

// What the wrappers of one run share.
struct Instruments {
  Instruments(std::shared_ptr<Cluster> run, const SimOptions& options)
      : cluster(std::move(run)),
        seed(options.seed),
        model(options.cost_model),
        faults(cluster->size(), options) {}

  // Moves a rank's virtual clock on.
  void Spend(int rank, absl::Duration time);
  SimReport Report();

  const std::shared_ptr<Cluster> cluster;
  const std::optional<uint64_t> seed;
  const CostModel model;
  FaultInjector faults;
};

std::unique_ptr<Transport> Instrument(
    std::unique_ptr<ThreadTransport> transport,
    std::shared_ptr<Instruments> instruments);

std::shared_ptr<Device> Instrument(std::shared_ptr<Device> device, int rank,
                                   std::shared_ptr<Instruments> instruments);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_INSTRUMENTED_H_
