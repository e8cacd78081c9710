// The Worker for a transport on host memory that any thread may call.
//
//   std::unique_ptr<Worker> CreateWorker() override {
//     return CreateThreadWorker();
//   }

#ifndef TREECOMM_BACKENDS_HOST_THREAD_WORKER_H_
#define TREECOMM_BACKENDS_HOST_THREAD_WORKER_H_

#include <memory>

#include "treecomm/core/backend/worker.h"

namespace treecomm {

// It has one thread, from its first task on, which sleeps between tasks.
std::unique_ptr<Worker> CreateThreadWorker();

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_HOST_THREAD_WORKER_H_
