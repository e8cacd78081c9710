// Captures an all-reduce of gradients in a CUDA graph, and replays it. Start a
// process for each GPU:
//
//   torchrun --nproc-per-node=2 --no-python graph_example

#include <cuda_runtime_api.h>

#include <iostream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"

namespace treecomm {
namespace {

absl::Status Cuda(cudaError_t error) {
  return error == cudaSuccess ? absl::OkStatus()
                              : absl::InternalError(cudaGetErrorString(error));
}

absl::Status Train(Communicator& comm, cudaStream_t stream) {
  TC_ASSIGN_OR_RETURN(
      const Tree grads,
      ToDevice(comm, Tensor::Of(std::vector<float>(1 << 20, 1.0F))));
  TC_ASSIGN_OR_RETURN(Prepared sync,
                      PrepareAllReduce(comm, grads, {.out = &grads}));
  TC_RETURN_IF_ERROR(sync.Run());  // Once, so that NCCL connects.
  TC_RETURN_IF_ERROR(comm.Synchronize());

  cudaGraph_t graph = nullptr;
  TC_RETURN_IF_ERROR(
      Cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)));
  absl::Status captured = sync.Run();
  captured.Update(Cuda(cudaStreamEndCapture(stream, &graph)));
  const absl::Cleanup destroy_graph = [&] { cudaGraphDestroy(graph); };
  TC_RETURN_IF_ERROR(captured);

  cudaGraphExec_t step = nullptr;
  TC_RETURN_IF_ERROR(Cuda(cudaGraphInstantiateWithFlags(&step, graph, 0)));
  const absl::Cleanup destroy_step = [&] { cudaGraphExecDestroy(step); };
  for (int i = 0; i < 3; ++i) {
    TC_RETURN_IF_ERROR(Cuda(cudaGraphLaunch(step, stream)));
  }
  return comm.Synchronize();
}

absl::Status Main() {
  // The default stream, until the communicator has chosen this rank's GPU.
  cudaStream_t stream = nullptr;
  NcclOptions options;
  options.stream = [&](int /*gpu*/) -> void* { return stream; };
  TC_ASSIGN_OR_RETURN(Communicator comm, CreateNcclCommunicator(options));
  TC_RETURN_IF_ERROR(Cuda(cudaSetDevice(comm.location().index)));
  TC_RETURN_IF_ERROR(
      Cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  return Train(comm, stream);
}

}  // namespace
}  // namespace treecomm

int main() {
  const absl::Status status = treecomm::Main();
  std::cout << status << "\n";
  return status.ok() ? 0 : 1;
}
