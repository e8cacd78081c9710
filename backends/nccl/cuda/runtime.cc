// CudaApi on the CUDA runtime, which is linked statically and finds the driver
// when it is first called.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <limits>
#include <memory>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "treecomm/backends/nccl/cuda/kernels.h"
#include "treecomm/backends/nccl/cuda/nccl_library.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

absl::Status ToStatus(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the caller's next check would find it.
  return {error == cudaErrorMemoryAllocation
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kAborted,
          absl::StrCat(call, " failed: ", cudaGetErrorString(error), " (",
                       cudaGetErrorName(error), ")")};
}

#define TC_CUDA(call, ...) ToStatus(call(__VA_ARGS__), #call)

cudaStream_t Raw(Stream stream) {
  return reinterpret_cast<cudaStream_t>(stream);
}
cudaEvent_t Raw(Event event) { return reinterpret_cast<cudaEvent_t>(event); }
cudaMemPool_t Raw(Pool pool) { return reinterpret_cast<cudaMemPool_t>(pool); }
cudaGraphExec_t Raw(Graph graph) {
  return reinterpret_cast<cudaGraphExec_t>(graph);
}

// cudaGetDevice answers 0 for a thread that has no GPU, and making that current
// again would set up a context, and take memory, on a GPU of another rank.
bool ThreadHasContext() {
  using GetCurrent = int (*)(void**);
  static const auto get_current = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<GetCurrent>(
        driver != nullptr ? dlsym(driver, "cuCtxGetCurrent") : nullptr);
  }();
  void* context = nullptr;
  return get_current != nullptr && get_current(&context) == 0 &&
         context != nullptr;
}

class CudaRuntime final : public CudaApi {
 public:
  CudaFacts Probe() override {
    CudaFacts facts = {.runtime_version = CUDART_VERSION};
    TC_CUDA(cudaDriverGetVersion, &facts.driver_version).IgnoreError();
    int gpus = 0;
    const cudaError_t error = cudaGetDeviceCount(&gpus);
    const absl::Status status = ToStatus(error, "cudaGetDeviceCount");
    if (error == cudaErrorStubLibrary) facts.driver_version = 0;
    if (status.ok()) {
      facts.gpus = gpus;
    } else if (error != cudaErrorNoDevice) {
      facts.gpus = status;
    }
    return facts;
  }

  int CurrentGpu() override {
    int gpu = -1;
    return ThreadHasContext() && TC_CUDA(cudaGetDevice, &gpu).ok() ? gpu : -1;
  }
  absl::Status SetGpu(int gpu) override { return TC_CUDA(cudaSetDevice, gpu); }
  void RelaxCapture() override {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    TC_CUDA(cudaThreadExchangeStreamCaptureMode, &mode).IgnoreError();
  }
  void SynchronizeGpu() override {
    TC_CUDA(cudaDeviceSynchronize).IgnoreError();
  }

  absl::StatusOr<Event> CreateEvent() override {
    cudaEvent_t event = nullptr;
    TC_RETURN_IF_ERROR(
        TC_CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming));
    return reinterpret_cast<Event>(event);
  }
  void DestroyEvent(Event event) override {
    TC_CUDA(cudaEventDestroy, Raw(event)).IgnoreError();
  }
  absl::Status Record(Event event, Stream stream) override {
    return TC_CUDA(cudaEventRecord, Raw(event), Raw(stream));
  }
  absl::StatusOr<bool> IsDone(Event event) override {
    const cudaError_t error = cudaEventQuery(Raw(event));
    if (error == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    TC_RETURN_IF_ERROR(ToStatus(error, "cudaEventQuery"));
    return true;
  }
  absl::Status SynchronizeEvent(Event event) override {
    return TC_CUDA(cudaEventSynchronize, Raw(event));
  }
  absl::Status StreamWait(Stream stream, Event event) override {
    return TC_CUDA(cudaStreamWaitEvent, Raw(stream), Raw(event), 0);
  }
  absl::StatusOr<bool> IsCapturing(Stream stream) override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    TC_RETURN_IF_ERROR(TC_CUDA(cudaStreamIsCapturing, Raw(stream), &status));
    return status != cudaStreamCaptureStatusNone;
  }

  // Spins while an agreement is usually done, and sleeps for a rank that is
  // late. NCCL's thread needs a core, so that wait yields from the start.
  void Pause(Awaited awaited, int64_t attempt) override {
    constexpr int64_t kSpins = 200;
    constexpr int64_t kYields = 20'000;
    if (attempt >= kYields) {
      absl::SleepFor(absl::Microseconds(50));
    } else if (attempt >= (awaited == Awaited::kGpu ? kSpins : 1)) {
      std::this_thread::yield();
    }
  }

  absl::StatusOr<Pool> CreatePool(absl::Span<const int> peers) override {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    TC_RETURN_IF_ERROR(TC_CUDA(cudaGetDevice, &properties.location.id));
    cudaMemPool_t pool = nullptr;
    TC_RETURN_IF_ERROR(TC_CUDA(cudaMemPoolCreate, &pool, &properties));
    absl::Cleanup destroy = [&] { cudaMemPoolDestroy(pool); };

    uint64_t keep = std::numeric_limits<uint64_t>::max();
    TC_RETURN_IF_ERROR(TC_CUDA(cudaMemPoolSetAttribute, pool,
                               cudaMemPoolAttrReleaseThreshold, &keep));
    for (const int peer : peers) {
      int reaches = 0;
      TC_RETURN_IF_ERROR(TC_CUDA(cudaDeviceCanAccessPeer, &reaches, peer,
                                 properties.location.id));
      if (reaches == 0) continue;
      const cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, peer},
                                        cudaMemAccessFlagsProtReadWrite};
      TC_RETURN_IF_ERROR(TC_CUDA(cudaMemPoolSetAccess, pool, &access, 1));
    }
    std::move(destroy).Cancel();
    return reinterpret_cast<Pool>(pool);
  }
  void TrimPool(Pool pool) override {
    TC_CUDA(cudaMemPoolTrimTo, Raw(pool), 0).IgnoreError();
  }
  void DestroyPool(Pool pool) override {
    TC_CUDA(cudaMemPoolDestroy, Raw(pool)).IgnoreError();
  }
  absl::StatusOr<std::byte*> Allocate(Pool pool, int64_t bytes,
                                      Stream stream) override {
    void* memory = nullptr;
    TC_RETURN_IF_ERROR(TC_CUDA(cudaMallocFromPoolAsync, &memory, bytes,
                               Raw(pool), Raw(stream)));
    return static_cast<std::byte*>(memory);
  }
  void Free(std::byte* memory, Stream stream) override {
    TC_CUDA(cudaFreeAsync, memory, Raw(stream)).IgnoreError();
  }
  absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) override {
    void* memory = nullptr;
    TC_RETURN_IF_ERROR(
        TC_CUDA(cudaHostAlloc, &memory, bytes, cudaHostAllocDefault));
    return static_cast<std::byte*>(memory);
  }
  void FreePinned(std::byte* memory) override {
    TC_CUDA(cudaFreeHost, memory).IgnoreError();
  }

  absl::Status Memcpy(std::byte* dst, const std::byte* src, int64_t bytes,
                      Direction direction, Stream stream) override {
    constexpr cudaMemcpyKind kKinds[] = {cudaMemcpyHostToDevice,
                                         cudaMemcpyDeviceToHost,
                                         cudaMemcpyDeviceToDevice};
    return TC_CUDA(cudaMemcpyAsync, dst, src, bytes,
                   kKinds[static_cast<int>(direction)], Raw(stream));
  }
  absl::Status LoadKernels() override {
    for (const Kernel kernel : {Kernel::kCopy, Kernel::kReduce}) {
      cudaFuncAttributes attributes;
      TC_RETURN_IF_ERROR(
          ToStatus(cudaFuncGetAttributes(&attributes, KernelFunction(kernel)),
                   "loading the kernels, which need sm_75 or later,"));
    }
    return absl::OkStatus();
  }
  absl::Status Launch(Kernel kernel, const KernelArgs& args,
                      Stream stream) override {
    void* parameters[] = {const_cast<KernelArgs*>(&args)};
    return TC_CUDA(cudaLaunchKernel, KernelFunction(kernel),
                   dim3(args.num_tiles), dim3(kThreads), parameters, 0,
                   Raw(stream));
  }

  void PushRange(std::string_view name) override {
    std::array<char, 48> text = {};
    name.copy(text.data(), text.size() - 1);
    nvtxEventAttributes_t attributes = {};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = text.data();
    nvtxDomainRangePushEx(domain_, &attributes);
  }
  void PopRange() override { nvtxDomainRangePop(domain_); }

  absl::StatusOr<Stream> CreateStream() override {
    cudaStream_t stream = nullptr;
    TC_RETURN_IF_ERROR(
        TC_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking));
    return reinterpret_cast<Stream>(stream);
  }
  void DestroyStream(Stream stream) override {
    TC_CUDA(cudaStreamDestroy, Raw(stream)).IgnoreError();
  }
  absl::Status BeginCapture(Stream stream) override {
    return TC_CUDA(cudaStreamBeginCapture, Raw(stream),
                   cudaStreamCaptureModeThreadLocal);
  }
  absl::StatusOr<Graph> EndCapture(Stream stream) override {
    cudaGraph_t captured = nullptr;
    TC_RETURN_IF_ERROR(TC_CUDA(cudaStreamEndCapture, Raw(stream), &captured));
    const absl::Cleanup destroy = [&] { cudaGraphDestroy(captured); };
    cudaGraphExec_t graph = nullptr;
    TC_RETURN_IF_ERROR(
        TC_CUDA(cudaGraphInstantiateWithFlags, &graph, captured, 0));
    return reinterpret_cast<Graph>(graph);
  }
  absl::Status LaunchGraph(Graph graph, Stream stream) override {
    return TC_CUDA(cudaGraphLaunch, Raw(graph), Raw(stream));
  }
  void DestroyGraph(Graph graph) override {
    TC_CUDA(cudaGraphExecDestroy, Raw(graph)).IgnoreError();
  }

 private:
  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("treecomm");
};

}  // namespace

absl::StatusOr<Vendor> LinkedVendor() {
  // Never destroyed: a teardown may still be running when the process exits.
  static const Vendor* const vendor =
      new Vendor{std::make_shared<CudaRuntime>(), CreateNcclLibrary()};
  return *vendor;
}

}  // namespace treecomm::internal::gpu
