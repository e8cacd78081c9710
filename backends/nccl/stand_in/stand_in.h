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
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/stand_in/options.h"

namespace treecomm {

namespace internal::gpu {
class Machine;
struct Vendor;
}  // namespace internal::gpu

class NcclStandIn {
 public:
  using Counters = NcclStandInCounters;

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
