// The simulator's Worker. Its thread is known to the scheduler, so a seed fixes
// the turns of asynchronous calls too, and deadlocks through them are found.

#ifndef TREECOMM_SIM_WORKER_H_
#define TREECOMM_SIM_WORKER_H_

#include <memory>

#include "treecomm/core/backend/worker.h"
#include "treecomm/sim/cluster.h"

namespace treecomm::internal {

std::unique_ptr<Worker> MakeSimWorker(std::shared_ptr<Cluster> cluster,
                                      std::shared_ptr<Endpoint> endpoint);

}  // namespace treecomm::internal

#endif  // TREECOMM_SIM_WORKER_H_
