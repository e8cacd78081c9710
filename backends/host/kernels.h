// Runs batches on host memory, on the calling thread. Thread-safe.

#ifndef TREECOMM_BACKENDS_HOST_KERNELS_H_
#define TREECOMM_BACKENDS_HOST_KERNELS_H_

#include "treecomm/core/backend/copy_batch.h"
#include "treecomm/core/backend/reduce_batch.h"

namespace treecomm::internal {

void RunOnHost(const CopyBatch& batch);
void RunOnHost(const ReduceBatch& batch);

}  // namespace treecomm::internal

#endif  // TREECOMM_BACKENDS_HOST_KERNELS_H_
