// GPUs and NCCL on the host, to test code that uses the NCCL backend.
//
//   NcclStandIn gpus({.gpus = 4, .seed = 7});
//   absl::Status status = RunOnGpus({}, MyStep);
//   EXPECT_TRUE(status.ok() && gpus.CheckNoLeaks().ok());
//
// Link //backends/nccl/stand_in in place of //backends/nccl. The backend's code
// is the same, kernels included, and no CUDA Toolkit is needed. Work waits on
// its stream for as long as CUDA's rules allow, a host access to device memory
// faults, and a broken rule of CUDA or NCCL is reported. Ranks are threads.
//
// The backend uses the stand-in that exists when it starts, and there is one at
// a time. Any thread may call.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_STAND_IN_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_STAND_IN_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace treecomm {

namespace internal::gpu {
class Machine;
struct Vendor;
}  // namespace internal::gpu

struct NcclStandInOptions {
  enum class Schedule : uint8_t {
    kRandom,  // Any call may let some work run.
    kLazy,    // Work runs only while the host waits for the GPU.
    kEager,   // Work runs as soon as it can.
  };

  int gpus = 8;
  int64_t memory_bytes = int64_t{4} << 30;  // Of each.
  Schedule schedule = Schedule::kRandom;
  // Fixes the stand-in's choices, but not how the threads interleave.
  uint64_t seed = 0;
  // Whether waiting for a rank that has gone is an error, as over a network, or
  // lasts until the deadline, as over NVLink.
  bool notices_dead_peers = true;
  // As in NcclSystem. Zero means that it is not installed.
  int driver_version = 13000;
  int nccl_version = 22809;
  // How long the backend waits for a teardown that a live graph holds up.
  absl::Duration close_patience = absl::Seconds(10);
};

class NcclStandIn {
 public:
  struct Counters {
    int64_t host_waits = 0;   // For the GPU.
    int64_t allocations = 0;  // Of device or pinned memory, and of events.
    int64_t unfinished = 0;   // What is on its streams now.
    // Trims of a pool that may have kept freed memory, since the host had not
    // synchronized with the free.
    int64_t early_trims = 0;
    // By the vendor's name, as in "cudaLaunchKernel".
    std::map<std::string, int64_t, std::less<>> calls;
    // The latest NVTX ranges, as in "AllReduce/pack".
    std::vector<std::string> ranges;
  };

  explicit NcclStandIn(const NcclStandInOptions& options = {});
  NcclStandIn(const NcclStandIn&) = delete;
  NcclStandIn& operator=(const NcclStandIn&) = delete;
  ~NcclStandIn();

  // Lets all work run that can, and returns the first rule that was broken
  // since the last check. Until then, waiting for a GPU fails with it too.
  absl::Status Check();
  // The same, and also fails if anything has not been freed.
  absl::Status CheckNoLeaks();

  Counters counters(int gpu) const;

  // Fails the `nth` next call of that name on `gpu`, counting from zero. A call
  // that frees something cannot fail.
  void FailCall(int gpu, std::string_view name, int64_t nth = 0);
  int64_t failed_calls() const;

  // Runs `body`, and `before` ahead of each call to CUDA or NCCL that it makes
  // on this thread, so that a test can have another thread get in between.
  static void Interleave(absl::FunctionRef<void(std::string_view name)> before,
                         absl::FunctionRef<void()> body);

  // For NcclOptions::stream. It lasts as long as the stand-in.
  absl::StatusOr<void*> CreateStream(int gpu);

  // Captures what `enqueue` puts on `stream`. The result launches the graph
  // there, and its last copy destroys the graph.
  absl::StatusOr<std::function<absl::Status()>> Capture(
      void* stream, absl::FunctionRef<absl::Status()> enqueue);

 private:
  std::shared_ptr<internal::gpu::Machine> machine_;
  std::unique_ptr<internal::gpu::Vendor> vendor_;
};

}  // namespace treecomm

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_STAND_IN_H_
