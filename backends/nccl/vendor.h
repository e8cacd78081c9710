// Every call that the backend makes to the CUDA runtime and to NCCL.
//
// cuda/ implements these on the real libraries, and stand_in/ on the host. A
// program links one of the two. Each method is the vendor's call of the same
// meaning, under the vendor's rules. Errors are Aborted, but ResourceExhausted
// for a lack of memory, and name the call.

#ifndef TREECOMM_BACKENDS_NCCL_VENDOR_H_
#define TREECOMM_BACKENDS_NCCL_VENDOR_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/backends/nccl/kernels/table.h"
#include "treecomm/core/backend/transport.h"

namespace treecomm::internal::gpu {

using Stream = struct OpaqueStream*;  // Null is the default stream.
using Event = struct OpaqueEvent*;
using Pool = struct OpaquePool*;
using Graph = struct OpaqueGraph*;
using Comm = struct OpaqueComm*;
using UniqueId = std::array<std::byte, 128>;

// Versions are in the vendor's encoding: 13000 is CUDA 13.0.
struct CudaFacts {
  int driver_version = 0;  // Zero if there is no driver.
  int runtime_version = 0;
  absl::StatusOr<int> gpus = 0;
};

enum class Direction : uint8_t { kToDevice, kToHost, kWithinDevice };

// What a polling loop waits for.
enum class Awaited : uint8_t { kGpu, kNcclThread };

class CudaApi {
 public:
  virtual ~CudaApi() = default;

  virtual CudaFacts Probe() = 0;

  // Of the calling thread, which has -1 until it uses a GPU. The calls after
  // these act on the current GPU.
  virtual int CurrentGpu() = 0;
  virtual absl::Status SetGpu(int gpu) = 0;
  // Lets this thread poll without spoiling another thread's capture.
  virtual void RelaxCapture() = 0;
  virtual void SynchronizeGpu() = 0;

  virtual absl::StatusOr<Event> CreateEvent() = 0;
  virtual void DestroyEvent(Event event) = 0;
  virtual absl::Status Record(Event event, Stream stream) = 0;
  virtual absl::StatusOr<bool> IsDone(Event event) = 0;
  virtual absl::Status SynchronizeEvent(Event event) = 0;
  virtual absl::Status StreamWait(Stream stream, Event event) = 0;
  virtual absl::StatusOr<bool> IsCapturing(Stream stream) = 0;
  // Comes before each attempt of a polling loop, which counts them from zero.
  virtual void Pause(Awaited awaited, int64_t attempt) = 0;

  // A pool keeps what is freed. Those `peers` that can reach it get access.
  virtual absl::StatusOr<Pool> CreatePool(absl::Span<const int> peers) = 0;
  // May keep memory whose Free the host has not synchronized with.
  virtual void TrimPool(Pool pool) = 0;
  virtual void DestroyPool(Pool pool) = 0;
  virtual absl::StatusOr<std::byte*> Allocate(Pool pool, int64_t bytes,
                                              Stream stream) = 0;
  virtual void Free(std::byte* memory, Stream stream) = 0;
  virtual absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) = 0;
  virtual void FreePinned(std::byte* memory) = 0;

  virtual absl::Status Memcpy(std::byte* dst, const std::byte* src,
                              int64_t bytes, Direction direction,
                              Stream stream) = 0;
  // Otherwise a kernel loads at its first launch, which may wait for the GPU.
  virtual absl::Status LoadKernels() = 0;
  virtual absl::Status Launch(Kernel kernel, const KernelArgs& args,
                              Stream stream) = 0;

  virtual void PushRange(std::string_view name) = 0;
  virtual void PopRange() = 0;

  // It does not wait for the default stream.
  virtual absl::StatusOr<Stream> CreateStream() = 0;
  virtual void DestroyStream(Stream stream) = 0;

  // What a caller does around the backend, for tests that run on both vendors.
  virtual absl::Status BeginCapture(Stream stream) = 0;
  virtual absl::StatusOr<Graph> EndCapture(Stream stream) = 0;
  virtual absl::Status LaunchGraph(Graph graph, Stream stream) = 0;
  virtual void DestroyGraph(Graph graph) = 0;
};

// Communicators are nonblocking: InitRank, Split, GroupEnd and Finalize only
// start their work, and nothing but Abort may follow until IsReady says so.
class NcclApi {
 public:
  // The first whose abort stops a job that another thread began.
  static constexpr int kOldestVersion = 21901;

  virtual ~NcclApi() = default;

  // Comes first. Gives the version, where 22809 is 2.28.9, or where it looked.
  virtual absl::StatusOr<int> Load() = 0;

  virtual absl::StatusOr<UniqueId> GetUniqueId() = 0;
  // May set `*comm` even if it fails. `max_ctas` is as in NcclOptions.
  virtual absl::Status InitRank(const UniqueId& id, int rank, int size,
                                int max_ctas, Comm* comm) = 0;
  // One with NCCL's defaults, whose calls block. For the benchmarks' baseline.
  virtual absl::Status InitBlockingRank(const UniqueId& id, int rank, int size,
                                        Comm* comm) = 0;
  // `*child` is set later, by another thread, and may be set even if the split
  // fails. It blocks if `parent` is a blocking communicator. Every rank needs a
  // colour: with NCCL_SPLIT_NOCOLOR, a split that fails crashes NCCL 2.28.9.
  virtual absl::Status Split(Comm parent, int color, int key, int max_ctas,
                             Comm* child) = 0;

  struct Identity {
    int rank;
    int size;
    int gpu;
  };
  virtual absl::StatusOr<Identity> Identify(Comm comm) = 0;

  // Fails with the communicator's asynchronous error. Once it is true, NCCL
  // keeps nothing of the call in this thread's state.
  virtual absl::StatusOr<bool> IsReady(Comm comm) = 0;

  virtual absl::Status GroupStart() = 0;
  // The root of a broadcast needs a `dst`, which may be its `src`.
  virtual absl::Status Post(const Transfer& transfer, Comm comm,
                            Stream stream) = 0;
  virtual absl::Status GroupEnd() = 0;

  virtual absl::Status Finalize(Comm comm) = 0;
  // Both free the handle, and block while a graph that uses it exists.
  virtual void Destroy(Comm comm) = 0;
  virtual void Abort(Comm comm) = 0;
};

struct Vendor {
  std::shared_ptr<CudaApi> cuda;
  std::shared_ptr<NcclApi> nccl;
  // How long a caller waits for a communicator to be torn down. Past it, the
  // teardown goes on in the background. It bounds ReleaseUnusedMemory too.
  absl::Duration close_patience = absl::Seconds(10);
};

// Defined by the implementation that the program links.
absl::StatusOr<Vendor> LinkedVendor();

// Makes a GPU current, and afterwards puts back the caller's.
class GpuScope {
 public:
  GpuScope(CudaApi& cuda, int gpu) : cuda_(cuda) {
    const int current = cuda.CurrentGpu();
    if (current == gpu) return;
    previous_ = current;
    status_ = cuda.SetGpu(gpu);
  }
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() {
    if (previous_ >= 0) cuda_.SetGpu(previous_).IgnoreError();
  }

  const absl::Status& status() const { return status_; }

 private:
  CudaApi& cuda_;
  int previous_ = -1;
  absl::Status status_;
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_VENDOR_H_
