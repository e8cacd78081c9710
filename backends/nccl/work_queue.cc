#include "treecomm/backends/nccl/work_queue.h"

#include <algorithm>
#include <utility>

#include "absl/debugging/leak_check.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

// CUDA's special handles.
constexpr uintptr_t kLegacyStream = 1;
constexpr uintptr_t kPerThreadStream = 2;

// The queue in whose RunOnSideStream this thread is.
thread_local const WorkQueue* diverted_queue = nullptr;

}  // namespace

WorkQueue::WorkQueue(std::shared_ptr<CudaApi> cuda, int gpu,
                     std::function<void*(int)> stream,
                     bool waits_for_previous_stream)
    : cuda_(std::move(cuda)),
      gpu_(gpu),
      waits_for_previous_stream_(waits_for_previous_stream),
      choose_stream_(std::move(stream)) {}

WorkQueue::~WorkQueue() {
  if (side_stream_ != nullptr) {
    const GpuScope scope(*cuda_, gpu_);
    cuda_->DestroyStream(side_stream_);
  }
  if (handover_ != nullptr) cuda_->DestroyEvent(handover_);
  if (end_of_work_ != nullptr) cuda_->DestroyEvent(end_of_work_);
  for (Event event : spare_events_) cuda_->DestroyEvent(event);
}

absl::StatusOr<Stream> WorkQueue::CallerStream() const {
  void* const chosen = choose_stream_ ? choose_stream_(gpu_) : nullptr;
  const auto handle = reinterpret_cast<uintptr_t>(chosen);
  if (handle == kPerThreadStream) {
    return absl::AbortedError(
        "cudaStreamPerThread cannot be used, because NCCL launches from a "
        "thread of its own; give a stream that was created");
  }
  return handle == kLegacyStream ? nullptr : static_cast<Stream>(chosen);
}

absl::Status WorkQueue::SubmitOrCapture(
    absl::FunctionRef<absl::Status(Stream, bool)> enqueue) {
  TC_ASSIGN_OR_RETURN(Stream stream, CallerStream());
  const GpuScope scope(*cuda_, gpu_);
  TC_RETURN_IF_ERROR(scope.status());
  TC_ASSIGN_OR_RETURN(const bool capturing, cuda_->IsCapturing(stream));
  const MutexLock lock(submit_mutex_);
  if (!capturing && is_on_side_stream()) {
    if (side_stream_ == nullptr) {
      TC_ASSIGN_OR_RETURN(side_stream_, cuda_->CreateStream());
    }
    // Each time, since memory that was just allocated or freed may still be in
    // use on the caller's stream.
    TC_RETURN_IF_ERROR(Order(stream, side_stream_));
    stream = side_stream_;
  }
  // A graph cannot wait for work outside it. Whoever launches it orders it.
  if (!capturing && last_stream_ != stream)
    TC_RETURN_IF_ERROR(SwitchTo(stream));
  if (!capturing) is_end_marked_ = false;
  return enqueue(stream, capturing);
}

absl::Status WorkQueue::Submit(
    absl::FunctionRef<absl::Status(Stream)> enqueue) {
  return SubmitOrCapture([&](Stream stream, bool capturing) {
    if (!capturing) return enqueue(stream);
    return absl::AbortedError(
        "the stream is being captured in a CUDA graph, which only "
        "Prepared::Run allows");
  });
}

absl::StatusOr<uint64_t> WorkQueue::RunOnSideStream(
    absl::FunctionRef<void()> body) {
  const WorkQueue* const outer = std::exchange(diverted_queue, this);
  body();
  uint64_t fence = 0;
  const absl::Status status =
      SubmitOrCapture([&](Stream stream, bool capturing) -> absl::Status {
        if (capturing) return absl::OkStatus();
        TC_ASSIGN_OR_RETURN(fence, AddFence(stream));
        return absl::OkStatus();
      });
  diverted_queue = outer;
  TC_RETURN_IF_ERROR(status);
  return fence;
}

bool WorkQueue::is_on_side_stream() const { return diverted_queue == this; }

absl::Status WorkQueue::MakeCallerWait(uint64_t fence) {
  TC_ASSIGN_OR_RETURN(Stream stream, CallerStream());
  const GpuScope scope(*cuda_, gpu_);
  TC_RETURN_IF_ERROR(scope.status());
  TC_ASSIGN_OR_RETURN(const bool capturing, cuda_->IsCapturing(stream));
  const MutexLock lock(fence_mutex_);
  // It wraps around for a fence that was passed.
  const uint64_t index = fence - fences_passed_ - 1;
  if (capturing || index >= fences_.size()) return absl::OkStatus();
  return cuda_->StreamWait(stream, fences_[index].event);
}

bool WorkQueue::HasPassed(uint64_t fence) {
  const GpuScope scope(*cuda_, gpu_);
  // Lets the GPU advance for a caller that polls. Attempt 0 would count as a
  // wait of the host.
  cuda_->Pause(Awaited::kGpu, /*attempt=*/1);
  // A GPU that has failed will do no more.
  return Reap().value_or(fence) >= fence;
}

absl::Status WorkQueue::Order(Stream earlier, Stream later) {
  if (handover_ == nullptr) {
    TC_ASSIGN_OR_RETURN(handover_, cuda_->CreateEvent());
  }
  TC_RETURN_IF_ERROR(cuda_->Record(handover_, earlier));
  return cuda_->StreamWait(later, handover_);
}

void WorkQueue::MarkEndOfWork() {
  if (waits_for_previous_stream_) return;
  const GpuScope scope(*cuda_, gpu_);
  const MutexLock lock(submit_mutex_);
  // After a failure the end stays unmarked, and a new stream waits for all.
  if (is_end_marked_ || !last_stream_.has_value() || !scope.status().ok() ||
      cuda_->IsCapturing(*last_stream_).value_or(true)) {
    return;
  }
  if (end_of_work_ == nullptr)
    end_of_work_ = cuda_->CreateEvent().value_or(nullptr);
  is_end_marked_ = end_of_work_ != nullptr &&
                   cuda_->Record(end_of_work_, *last_stream_).ok();
}

absl::Status WorkQueue::SwitchTo(Stream stream) {
  if (is_end_marked_) {
    TC_RETURN_IF_ERROR(cuda_->StreamWait(stream, end_of_work_));
    ++switches_;
  } else if (last_stream_.has_value()) {
    TC_ASSIGN_OR_RETURN(const bool capturing,
                        cuda_->IsCapturing(*last_stream_));
    if (capturing) {
      return absl::AbortedError(
          "the stream changed while the previous one is being captured");
    }
    TC_RETURN_IF_ERROR(Order(*last_stream_, stream));
    ++switches_;
  }
  last_stream_ = stream;
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> WorkQueue::AddFence(Stream stream) {
  const MutexLock lock(fence_mutex_);
  if (spare_events_.empty()) {
    TC_ASSIGN_OR_RETURN(Event event, cuda_->CreateEvent());
    spare_events_.push_back(event);
  }
  TC_RETURN_IF_ERROR(cuda_->Record(spare_events_.back(), stream));
  fences_.push_back({spare_events_.back(), std::exchange(unfenced_, {})});
  spare_events_.pop_back();
  return fences_passed_ + fences_.size();
}

absl::StatusOr<uint64_t> WorkQueue::Reap() {
  std::vector<Memory> released;  // Outside the lock: an owner may call Retain.
  const MutexLock lock(fence_mutex_);
  while (!fences_.empty()) {
    Fence& oldest = fences_.front();
    TC_ASSIGN_OR_RETURN(const bool done, cuda_->IsDone(oldest.event));
    if (!done) break;
    if (!oldest.memory.empty()) released.push_back(std::move(oldest.memory));
    spare_events_.push_back(oldest.event);
    fences_.pop_front();
    ++fences_passed_;
  }
  return fences_passed_;
}

absl::Status WorkQueue::AwaitFence(uint64_t number,
                                   absl::FunctionRef<absl::Status()> check) {
  for (int64_t attempt = 0;; ++attempt) {
    cuda_->Pause(Awaited::kGpu, attempt);
    TC_ASSIGN_OR_RETURN(const uint64_t passed, Reap());
    if (passed >= number) return absl::OkStatus();
    TC_RETURN_IF_ERROR(check());
  }
}

absl::Status WorkQueue::Await(absl::FunctionRef<absl::Status()> check) {
  const GpuScope scope(*cuda_, gpu_);
  uint64_t number = 0;
  TC_RETURN_IF_ERROR(Submit([&](Stream stream) -> absl::Status {
    TC_ASSIGN_OR_RETURN(number, AddFence(stream));
    return absl::OkStatus();
  }));
  return AwaitFence(number, check);
}

absl::Status WorkQueue::Synchronize(absl::FunctionRef<absl::Status()> check) {
  const GpuScope scope(*cuda_, gpu_);
  TC_RETURN_IF_ERROR(Await(check));
  const MutexLock lock(fence_mutex_);
  // The last spare event is the latest that was passed, so this never blocks.
  return spare_events_.empty() ? absl::OkStatus()
                               : cuda_->SynchronizeEvent(spare_events_.back());
}

bool WorkQueue::HoldsMemory() {
  const MutexLock lock(fence_mutex_);
  return !unfenced_.empty() ||
         std::ranges::any_of(
             fences_, [](const Fence& fence) { return !fence.memory.empty(); });
}

void WorkQueue::Retain(std::shared_ptr<const void> memory) {
  if (memory.use_count() == 0) return;
  const MutexLock lock(fence_mutex_);
  unfenced_.push_back(std::move(memory));
}

void WorkQueue::Tidy() {
  bool needs_fence = false;
  {
    const MutexLock lock(fence_mutex_);
    needs_fence = !unfenced_.empty();
    if (!needs_fence && fences_.empty()) return;
  }
  // After a failure the memory stays held, and the next attempt sees to it.
  const GpuScope scope(*cuda_, gpu_);
  bool can_poll = false;
  SubmitOrCapture([&](Stream stream, bool capturing) {
    can_poll = !capturing;
    return can_poll && needs_fence ? AddFence(stream).status()
                                   : absl::OkStatus();
  }).IgnoreError();
  if (can_poll) Reap().IgnoreError();
}

void WorkQueue::Close(absl::Duration patience,
                      absl::FunctionRef<void(Stream)> last) {
  choose_stream_ = nullptr;
  const GpuScope scope(*cuda_, gpu_);
  Stream stream = last_stream_.value_or(nullptr);
  const Deadline deadline = Deadline::After(patience);
  const auto in_time = [&] {
    return deadline.Passed() ? absl::DeadlineExceededError("")
                             : absl::OkStatus();
  };
  const auto holds_memory = [&] {
    const MutexLock lock(fence_mutex_);
    return !unfenced_.empty() || !fences_.empty();
  };
  // A call that fails once gets another try; a broken GPU fails every time.
  for (int failures = 0; failures < 2 && holds_memory();) {
    const absl::StatusOr<uint64_t> number = AddFence(stream);
    if (!number.ok() || !AwaitFence(*number, in_time).ok()) ++failures;
  }
  last(stream);

  const MutexLock lock(fence_mutex_);
  if (!unfenced_.empty() || !fences_.empty()) {
    absl::IgnoreLeak(new auto(
        std::pair(std::exchange(unfenced_, {}), std::exchange(fences_, {}))));
  }
}

}  // namespace treecomm::internal::gpu
