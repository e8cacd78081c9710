// A program of another project that links the NCCL backend. Without a GPU it
// must say why it cannot run.

#include <iostream>

#include "absl/status/status.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/core/treecomm.h"

int main() {
  const absl::Status status =
      treecomm::RunOnGpus({}, [](treecomm::Communicator& comm) {
        return treecomm::AllReduce(comm, treecomm::Tensor::Scalar(1.0F))
            .status();
      });
  std::cout << "AllReduce on every GPU: " << status << "\n";
  return status == treecomm::GetNcclSystem().status() ? 0 : 1;
}
