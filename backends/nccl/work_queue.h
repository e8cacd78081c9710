// The caller's stream, and the memory that its unfinished work needs.
//
// The caller may name another stream at any time. Each new one is made to wait
// for the one before, or for what was submitted there, so the rest of the
// backend sees a single queue. Thread-safe.

#ifndef TREECOMM_BACKENDS_NCCL_WORK_QUEUE_H_
#define TREECOMM_BACKENDS_NCCL_WORK_QUEUE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/base/mutex.h"

namespace treecomm::internal::gpu {

class WorkQueue {
 public:
  WorkQueue(std::shared_ptr<CudaApi> cuda, int gpu,
            std::function<void*(int)> stream, bool waits_for_previous_stream);
  ~WorkQueue();

  CudaApi& cuda() const { return *cuda_; }
  int gpu() const { return gpu_; }

  // Calls `enqueue` with the GPU current, while no other thread submits. The
  // second refuses a stream that is being captured.
  absl::Status SubmitOrCapture(
      absl::FunctionRef<absl::Status(Stream, bool capturing)> enqueue);
  absl::Status Submit(absl::FunctionRef<absl::Status(Stream)> enqueue);

  // Waits for all that was submitted, unless `check` fails meanwhile.
  absl::Status Await(absl::FunctionRef<absl::Status()> check);
  // The same, and CUDA counts it as a synchronization, as polling may not be.
  absl::Status Synchronize(absl::FunctionRef<absl::Status()> check);

  // Runs `body`, and sends what this thread submits meanwhile to a side stream
  // of treecomm's own. That waits for the caller's stream, and not the other
  // way round. Returns a fence for the end of that work. A stream that is being
  // captured keeps the work itself.
  absl::StatusOr<uint64_t> RunOnSideStream(absl::FunctionRef<void()> body);
  bool is_on_side_stream() const;
  absl::Status MakeCallerWait(uint64_t fence);
  bool HasPassed(uint64_t fence);
  absl::StatusOr<Stream> CallerStream() const;

  // Holds `memory` until all that was submitted is done. Does not call CUDA.
  void Retain(std::shared_ptr<const void> memory);
  bool HoldsMemory();
  // Lets go of what is no longer needed. Never waits.
  void Tidy();

  // After a call: what the caller puts on the stream from now on is its own.
  void MarkEndOfWork();

  // How often the stream has changed.
  uint64_t switches() const { return switches_; }

  // Calls `last` on the last stream, without asking the caller for one. Then
  // waits for what is retained, and leaks it if the GPU is stuck.
  void Close(absl::Duration patience, absl::FunctionRef<void(Stream)> last);

 private:
  using Memory = std::vector<std::shared_ptr<const void>>;

  struct Fence {
    Event event;
    Memory memory;
  };

  // Makes `later` wait for what `earlier` has so far.
  absl::Status Order(Stream earlier, Stream later);
  absl::Status SwitchTo(Stream stream);
  // Puts what was retained behind a new event. Returns how many there have
  // been.
  absl::StatusOr<uint64_t> AddFence(Stream stream);
  // Drops the fences that were passed. Returns how many have been.
  absl::StatusOr<uint64_t> Reap();
  absl::Status AwaitFence(uint64_t number,
                          absl::FunctionRef<absl::Status()> check);

  const std::shared_ptr<CudaApi> cuda_;
  const int gpu_;
  const bool waits_for_previous_stream_;
  std::function<void*(int)> choose_stream_;

  absl::Mutex submit_mutex_;
  std::optional<Stream> last_stream_;
  Stream side_stream_ = nullptr;
  Event handover_ = nullptr;
  Event end_of_work_ = nullptr;
  bool is_end_marked_ = false;  // Whether that follows all that was submitted.
  std::atomic<uint64_t> switches_ = 0;

  absl::Mutex fence_mutex_ ABSL_ACQUIRED_AFTER(submit_mutex_);
  Memory unfenced_ ABSL_GUARDED_BY(fence_mutex_);
  std::deque<Fence> fences_ ABSL_GUARDED_BY(fence_mutex_);
  std::vector<Event> spare_events_ ABSL_GUARDED_BY(fence_mutex_);
  uint64_t fences_passed_ ABSL_GUARDED_BY(fence_mutex_) = 0;
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_WORK_QUEUE_H_
