#include "treecomm/backends/nccl/gpu_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

constexpr int64_t kDownloadChunkBytes = int64_t{16} << 20;

// How many ranges this thread is in. A call tidies once, as its range ends.
thread_local int range_depth = 0;

class PreparedLaunch final : public PreparedBatch {
 public:
  PreparedLaunch(std::shared_ptr<WorkQueue> queue, const Table& table,
                 Buffer memory)
      : queue_(std::move(queue)),
        memory_(std::move(memory)),
        kernel_(table.kernel),
        args_(table.args) {}

  absl::Status Run() override {
    return queue_->SubmitOrCapture([&](Stream stream, bool) {
      return queue_->cuda().Launch(kernel_, args_, stream);
    });
  }

 private:
  const std::shared_ptr<WorkQueue> queue_;
  const Buffer memory_;
  const Kernel kernel_;
  const KernelArgs args_;
};

// Runs each task on the caller's thread, so that NCCL is launched in the
// program's order, and lets its work run beside that of the caller's stream.
class SideStreamWorker final : public Worker {
 public:
  explicit SideStreamWorker(std::shared_ptr<WorkQueue> queue)
      : queue_(std::move(queue)) {}

  absl::StatusOr<uint64_t> Start(Task task) override {
    return queue_->RunOnSideStream([&] { std::move(task)(); });
  }
  absl::Status Await(uint64_t task) override {
    return queue_->MakeCallerWait(task);
  }
  bool HasFinished(uint64_t task) override { return queue_->HasPassed(task); }

 private:
  const std::shared_ptr<WorkQueue> queue_;
};

// Ends a wait. The stream may be stuck behind a collective that has no
// deadline.
auto Until(absl::Duration patience) {
  return [deadline = Deadline::After(patience)] {
    return deadline.Passed() ? absl::DeadlineExceededError("")
                             : absl::OkStatus();
  };
}

}  // namespace

GpuDevice::GpuDevice(const Vendor& vendor, int gpu, const NcclOptions& options,
                     bool has_peers)
    : vendor_(vendor),
      allocate_(options.allocate),
      max_ctas_(options.max_ctas),
      one_dtype_per_block_(options.one_dtype_per_block),
      has_peers_(has_peers),
      queue_(std::make_shared<WorkQueue>(vendor.cuda, gpu, options.stream,
                                         options.waits_for_previous_stream)),
      pinned_(std::make_shared<PinnedPool>(vendor.cuda, gpu)) {}

absl::StatusOr<std::shared_ptr<GpuDevice>> GpuDevice::Create(
    const Vendor& vendor, int gpu, const NcclOptions& options,
    absl::Span<const int> peers) {
  const GpuScope scope(*vendor.cuda, gpu);
  TC_RETURN_IF_ERROR(scope.status());
  TC_RETURN_IF_ERROR(vendor.cuda->LoadKernels());
  std::shared_ptr<GpuDevice> device(
      new GpuDevice(vendor, gpu, options, !peers.empty()));
  if (!options.allocate) {
    TC_ASSIGN_OR_RETURN(Pool pool, vendor.cuda->CreatePool(peers));
    device->pool_ = std::make_shared<DevicePool>(vendor.cuda, gpu, pool);
  }
  return device;
}

GpuDevice::~GpuDevice() {
  queue_->Close(vendor_.close_patience, [&](Stream stream) {
    if (pool_ != nullptr) pool_->Orphan(stream);
  });
}

absl::StatusOr<Buffer> GpuDevice::Allocate(int64_t bytes) {
  absl::StatusOr<Buffer> buffer = AllocateOnce(bytes);
  if (!absl::IsResourceExhausted(buffer.status()) || !queue_->HoldsMemory()) {
    return buffer;
  }
  // The host may be far ahead, and what its earlier calls need may be the
  // cause.
  return queue_->Await(Until(vendor_.close_patience)).ok() ? AllocateOnce(bytes)
                                                           : buffer;
}

absl::StatusOr<Buffer> GpuDevice::AllocateOnce(int64_t bytes) {
  if (pool_ == nullptr) return AllocateFromCaller(bytes);
  absl::StatusOr<Buffer> buffer;
  TC_RETURN_IF_ERROR(queue_->Submit([&](Stream stream) {
    buffer = pool_->Allocate(bytes, stream);
    return absl::OkStatus();
  }));
  return buffer;
}

absl::StatusOr<Buffer> GpuDevice::AllocateFromCaller(int64_t bytes) {
  const GpuScope scope(*vendor_.cuda, gpu());
  TC_ASSIGN_OR_RETURN(Stream stream, queue_->CallerStream());
  const bool on_side = queue_->is_on_side_stream();
  uint64_t switches = 0;
  TC_RETURN_IF_ERROR(queue_->Submit([&](Stream) {
    switches = queue_->switches();
    return absl::OkStatus();
  }));
  absl::StatusOr<std::shared_ptr<void>> owner = allocate_(gpu(), bytes, stream);
  if (absl::IsCancelled(owner.status())) return owner.status();
  if (!owner.ok() || *owner == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the caller's allocator could not give ", bytes,
        " bytes: ", owner.ok() ? "it gave null" : owner.status().message()));
  }
  auto* memory = static_cast<std::byte*>(owner->get());
  if (reinterpret_cast<uintptr_t>(memory) % 64 != 0) {
    return absl::ResourceExhaustedError(
        "the caller's allocator gave memory that is not aligned to 64 bytes");
  }
  // The allocator knows of one stream. Work on another must finish first.
  return Buffer(memory, [owner = *std::move(owner), on_side, switches,
                         weak = std::weak_ptr(queue_)](std::byte*) mutable {
    const std::shared_ptr<WorkQueue> queue = weak.lock();
    if (queue != nullptr && (on_side || queue->switches() != switches))
      queue->Retain(owner);
    owner.reset();
  });
}

void GpuDevice::ReleaseUnusedMemory() {
  const auto in_time = Until(vendor_.close_patience);
  absl::Status status = queue_->Await(in_time);  // Drops what work retains.
  if (pool_ != nullptr) {
    status.Update(queue_->Submit([&](Stream stream) {
      pool_->FreeDropped(stream);
      return absl::OkStatus();
    }));
    status.Update(queue_->Synchronize(in_time));
    status.Update(queue_->Submit([&](Stream) {
      pool_->Trim();
      return absl::OkStatus();
    }));
  }
  // Freeing pinned memory may wait for every GPU of the process, and a peer's
  // may be waiting for this rank.
  if (status.ok() && !has_peers_) pinned_->Trim();
}

absl::StatusOr<Buffer> GpuDevice::AllocatePinned(int64_t bytes) {
  absl::StatusOr<Buffer> buffer;
  TC_RETURN_IF_ERROR(queue_->Submit([&](Stream) {
    buffer = pinned_->Allocate(bytes);
    return absl::OkStatus();
  }));
  return buffer;
}

absl::Status GpuDevice::Memcpy(std::byte* dst, const std::byte* src,
                               int64_t bytes, Direction direction) {
  if (bytes == 0) return absl::OkStatus();
  return queue_->Submit([&](Stream stream) {
    return vendor_.cuda->Memcpy(dst, src, bytes, direction, stream);
  });
}

absl::StatusOr<Buffer> GpuDevice::Place(Table& table) {
  if (table.overflow.empty()) return Buffer();
  const int64_t bytes = table.args.table_bytes;
  TC_ASSIGN_OR_RETURN(Buffer memory, Allocate(bytes));
  CopyBatch upload;
  upload.Add(table.overflow.data(), memory.get(), bytes);
  TC_RETURN_IF_ERROR(Upload(upload, memory.get(), bytes));
  table.args.table = memory.get();
  return memory;
}

absl::Status GpuDevice::RunTable(absl::StatusOr<Table> table) {
  TC_RETURN_IF_ERROR(table.status());
  TC_ASSIGN_OR_RETURN(const Buffer memory, Place(*table));
  return queue_->Submit([&](Stream stream) {
    return vendor_.cuda->Launch(table->kernel, table->args, stream);
  });
}

absl::StatusOr<std::unique_ptr<PreparedBatch>> GpuDevice::PrepareTable(
    absl::StatusOr<Table> table) {
  TC_RETURN_IF_ERROR(table.status());
  TC_ASSIGN_OR_RETURN(Buffer memory, Place(*table));
  return std::make_unique<PreparedLaunch>(queue_, *table, std::move(memory));
}

absl::Status GpuDevice::Run(const CopyBatch& batch) {
  return RunTable(BuildTable(batch));
}

absl::Status GpuDevice::Run(const ReduceBatch& batch) {
  return RunTable(BuildTable(batch));
}

absl::StatusOr<std::unique_ptr<PreparedBatch>> GpuDevice::Prepare(
    const CopyBatch& batch) {
  return PrepareTable(BuildTable(batch));
}

absl::StatusOr<std::unique_ptr<PreparedBatch>> GpuDevice::Prepare(
    const ReduceBatch& batch) {
  return PrepareTable(BuildTable(batch));
}

absl::Status GpuDevice::Upload(const CopyBatch& batch, std::byte* block,
                               int64_t bytes) {
  TC_ASSIGN_OR_RETURN(Buffer pinned, AllocatePinned(bytes));
  CopyBatch packing;
  for (const Copy& copy : batch.copies()) {
    packing.AddStrided(copy.src, pinned.get() + (copy.dst - block),
                       copy.run_bytes, batch.dims(copy));
  }
  RunOnHost(packing);
  TC_RETURN_IF_ERROR(Memcpy(block, pinned.get(), bytes, Direction::kToDevice));
  Retain(std::move(pinned));
  return absl::OkStatus();
}

absl::Status GpuDevice::Download(const std::byte* src, std::byte* host_dst,
                                 int64_t bytes) {
  TC_ASSIGN_OR_RETURN(Buffer pinned,
                      AllocatePinned(std::min(bytes, kDownloadChunkBytes)));
  for (int64_t done = 0; done < bytes; done += kDownloadChunkBytes) {
    const int64_t chunk = std::min(bytes - done, kDownloadChunkBytes);
    TC_RETURN_IF_ERROR(
        Memcpy(pinned.get(), src + done, chunk, Direction::kToHost));
    queue_->Retain(pinned);  // In case the wait fails.
    TC_RETURN_IF_ERROR(queue_->Await(absl::OkStatus));
    std::memcpy(host_dst + done, pinned.get(), chunk);
  }
  return absl::OkStatus();
}

void GpuDevice::Retain(std::shared_ptr<const void> memory) {
  queue_->Retain(std::move(memory));
  if (range_depth > 0) return;
  queue_->Tidy();
  queue_->MarkEndOfWork();
}

std::unique_ptr<Worker> GpuDevice::CreateWorker() const {
  return std::make_unique<SideStreamWorker>(queue_);
}

void GpuDevice::BeginRange(std::string_view name) {
  ++range_depth;
  vendor_.cuda->PushRange(name);
}

void GpuDevice::EndRange() {
  if (--range_depth == 0) {
    queue_->Tidy();
    queue_->MarkEndOfWork();
  }
  vendor_.cuda->PopRange();
}

}  // namespace treecomm::internal::gpu
