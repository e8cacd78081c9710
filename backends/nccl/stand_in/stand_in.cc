#include "treecomm/backends/nccl/stand_in/stand_in.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/stand_in/machine.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

namespace gpu = internal::gpu;

ABSL_CONST_INIT absl::Mutex installed_mutex(absl::kConstInit);

// The vendors of the stand-ins that exist.
std::vector<const gpu::Vendor*>& Installed() {
  static auto* const installed = new std::vector<const gpu::Vendor*>();
  return *installed;
}

}  // namespace

absl::StatusOr<gpu::Vendor> internal::gpu::LinkedVendor() {
  const internal::MutexLock lock(installed_mutex);
  if (Installed().size() == 1) return *Installed()[0];
  return absl::UnavailableError(
      absl::StrCat("this program is linked with the stand-in for NCCL, and "
                   "needs exactly one "
                   "NcclStandIn, but has ",
                   Installed().size()));
}

NcclStandIn::NcclStandIn(const NcclStandInOptions& options)
    : machine_(std::make_shared<gpu::Machine>(options)),
      vendor_(std::make_unique<gpu::Vendor>(
          gpu::Vendor{gpu::CreateFakeCuda(machine_),
                      gpu::CreateFakeNccl(machine_), options.close_patience})) {
  const internal::MutexLock lock(installed_mutex);
  Installed().push_back(vendor_.get());
}

NcclStandIn::~NcclStandIn() {
  const internal::MutexLock lock(installed_mutex);
  std::erase(Installed(), vendor_.get());
}

absl::Status NcclStandIn::Check() {
  const std::lock_guard lock(machine_->mutex);
  machine_->RunAll();
  return std::exchange(machine_->violation, absl::OkStatus());
}

absl::Status NcclStandIn::CheckNoLeaks() {
  TC_RETURN_IF_ERROR(Check());
  const std::lock_guard lock(machine_->mutex);
  if (!machine_->live_handles.empty()) {
    return absl::InternalError(absl::StrCat(
        "stand-in: ", machine_->live_handles.begin()->second, " has leaked"));
  }
  if (machine_->memory.count() == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("stand-in: allocations have leaked: ",
                                          machine_->memory.count()));
}

NcclStandIn::Counters NcclStandIn::counters(int gpu) const {
  const std::lock_guard lock(machine_->mutex);
  Counters counters = machine_->counters[gpu];
  for (const gpu::FakeStream& stream : machine_->streams) {
    if (stream.actor.gpu == gpu)
      counters.unfinished += std::ssize(stream.steps);
  }
  return counters;
}

void NcclStandIn::FailCall(int gpu, std::string_view name, int64_t nth) {
  const std::lock_guard lock(machine_->mutex);
  machine_->faults[{gpu, std::string(name)}] = nth;
}

int64_t NcclStandIn::failed_calls() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->failed_calls;
}

void NcclStandIn::Interleave(absl::FunctionRef<void(std::string_view)> before,
                             absl::FunctionRef<void()> body) {
  const auto* outer = std::exchange(gpu::Machine::before_call(), &before);
  body();
  gpu::Machine::before_call() = outer;
}

absl::StatusOr<void*> NcclStandIn::CreateStream(int gpu) {
  if (gpu < 0 || gpu >= machine_->options.gpus) {
    return absl::InvalidArgumentError(absl::StrCat("there is no GPU ", gpu));
  }
  const std::lock_guard lock(machine_->mutex);
  return &machine_->AddStream(gpu);
}

absl::StatusOr<std::function<absl::Status()>> NcclStandIn::Capture(
    void* stream, absl::FunctionRef<absl::Status()> enqueue) {
  auto* handle = static_cast<gpu::Stream>(stream);
  int index = 0;
  {
    const std::lock_guard lock(machine_->mutex);
    const gpu::FakeStream* found = machine_->FindStream(handle);
    if (stream == nullptr || found == nullptr) {
      return absl::InvalidArgumentError(
          "a capture needs a CreateStream stream");
    }
    index = found->actor.gpu;
  }
  const std::shared_ptr<gpu::CudaApi> cuda = vendor_->cuda;
  const gpu::GpuScope scope(*cuda, index);
  TC_RETURN_IF_ERROR(scope.status());
  TC_RETURN_IF_ERROR(cuda->BeginCapture(handle));
  const absl::Status status = enqueue();
  TC_ASSIGN_OR_RETURN(gpu::Graph captured, cuda->EndCapture(handle));
  const std::shared_ptr<gpu::OpaqueGraph> graph(
      captured, [cuda](gpu::Graph dead) { cuda->DestroyGraph(dead); });
  TC_RETURN_IF_ERROR(status);
  return [=] {
    const gpu::GpuScope launching(*cuda, index);
    TC_RETURN_IF_ERROR(launching.status());
    return cuda->LaunchGraph(graph.get(), handle);
  };
}

}  // namespace treecomm
