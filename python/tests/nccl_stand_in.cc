// With nccl_plugin.cc, the NCCL plugin on the stand-in for GPUs. These
// functions play the part of PyTorch's streams and allocator, for test_nccl.py.

#include <cstdint>
#include <iostream>

#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/nccl/vendor.h"

namespace treecomm {
namespace {

NcclStandIn* const kGpus = new NcclStandIn({.gpus = 2});

}  // namespace

extern "C" void* TreecommStandInStream(int gpu) {
  return kGpus->CreateStream(gpu).value();
}

// On the current GPU. It is never freed.
extern "C" void* TreecommStandInAllocate(int64_t bytes, void* stream) {
  const auto cuda = internal::gpu::LinkedVendor().value().cuda;
  return cuda
      ->Allocate(cuda->CreatePool({}).value(), bytes,
                 static_cast<internal::gpu::Stream>(stream))
      .value();
}

extern "C" int TreecommStandInHostWaits(int gpu) {
  return static_cast<int>(kGpus->counters(gpu).host_waits);
}

// Whether no rule of CUDA or NCCL was broken.
extern "C" int TreecommStandInIsSound() {
  const absl::Status status = kGpus->Check();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 1 : 0;
}

}  // namespace treecomm
