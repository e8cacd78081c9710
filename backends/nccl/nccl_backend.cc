#include "treecomm/backends/nccl/nccl_backend.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/gpu_worlds.h"
#include "treecomm/backends/nccl/launcher.h"
#include "treecomm/backends/nccl/startup.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

namespace gpu = internal::gpu;

absl::StatusOr<std::shared_ptr<gpu::GpuDevice>> OpenOwnDevice(
    const NcclOptions& options) {
  TC_ASSIGN_OR_RETURN(const gpu::Platform platform, gpu::Platform::Open());
  const int current = std::max(0, platform.vendor.cuda->CurrentGpu());
  return platform.OpenDevice(options.gpu.value_or(current), options);
}

absl::Status CheckControl(const Transport* control, int rank, int size) {
  if (control == nullptr ||
      (control->rank() == rank && control->size() == size)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("this is rank ", rank, " of ", size,
                   ", but its control transport is rank ", control->rank(),
                   " of ", control->size()));
}

// What ranks tell each other over a host transport before NCCL starts.
struct Greeting {
  gpu::UniqueId id = {};
  std::array<char, 384> failure = {};  // Empty, or why a rank cannot start.
};

// Shares the id, or else the failure of the lowest rank that has one.
absl::Status ShareOverHost(Transport& control, const CallInfo& call,
                           const absl::Status& own, gpu::UniqueId& id) {
  const bool root = control.rank() == 0;
  auto greetings =
      std::make_shared<std::vector<Greeting>>(root ? control.size() : 1);
  Greeting& mine = greetings->front();
  mine.id = id;
  if (!own.ok()) {
    absl::StrCat("rank ", control.rank(), " cannot start: ", own.message())
        .copy(mine.failure.data(), mine.failure.size() - 1);
  }
  const auto transfer = [&](Transfer::Kind kind, int peer, bool outgoing) {
    auto* bytes = reinterpret_cast<std::byte*>(&(*greetings)[peer]);
    return Transfer{.kind = kind,
                    .peer = peer,
                    .bytes = sizeof(Greeting),
                    .src = outgoing ? bytes : nullptr,
                    .dst = outgoing ? nullptr : bytes};
  };

  std::vector<Transfer> gather;
  if (!root) gather.push_back(transfer(Transfer::Kind::kSend, 0, true));
  for (int rank = 1; root && rank < control.size(); ++rank) {
    gather.push_back(transfer(Transfer::Kind::kRecv, rank, false));
  }
  if (gather.empty()) return absl::OkStatus();
  absl::Status status = control.ExchangeOnHost(call, gather);
  if (status.ok()) {
    for (const Greeting& greeting : *greetings) {
      if (mine.failure[0] == '\0') mine.failure = greeting.failure;
    }
    status = control.ExchangeOnHost(
        call, {transfer(Transfer::Kind::kBroadcast, 0, root)});
  }
  if (!status.ok()) {
    control.Abort(status);
    control.Abandon(std::move(greetings));
    return status;
  }
  id = mine.id;
  mine.failure.back() = '\0';
  return mine.failure[0] == '\0' ? absl::OkStatus()
                                 : absl::UnavailableError(mine.failure.data());
}

}  // namespace

absl::StatusOr<NcclSystem> GetNcclSystem() {
  TC_ASSIGN_OR_RETURN(const gpu::Platform platform, gpu::Platform::Open());
  return platform.system;
}

absl::StatusOr<Communicator> CreateNcclCommunicator(
    const NcclOptions& options) {
  TC_RETURN_IF_ERROR(GetNcclSystem().status());
  TC_ASSIGN_OR_RETURN(const auto self, gpu::ReadLauncher());
  if (!self.has_value()) {
    return absl::InvalidArgumentError(
        "no launcher gave this process a rank: run it under torchrun, mpirun "
        "or srun, or set RANK and WORLD_SIZE");
  }
  TC_ASSIGN_OR_RETURN(auto comm, gpu::JoinLaunched(*self, options));
  TC_ASSIGN_OR_RETURN(auto control,
                      gpu::OpenHostControl(comm, options.communicator.timeout));
  return gpu::MakeCommunicator(std::move(comm), options.communicator,
                               std::move(control));
}

absl::StatusOr<Communicator> CreateNcclCommunicator(
    std::unique_ptr<Transport> control, const NcclOptions& options) {
  if (control == nullptr) {
    return absl::InvalidArgumentError("the control transport is null");
  }
  const CallInfo call = gpu::StartCall(options.communicator.timeout);
  TC_ASSIGN_OR_RETURN(
      auto comm,
      gpu::Join(call, OpenOwnDevice(options), control->rank(), control->size(),
                [&](const absl::Status& own, gpu::UniqueId& id) {
                  return ShareOverHost(*control, call, own, id);
                }));
  return gpu::MakeCommunicator(std::move(comm), options.communicator,
                               std::move(control));
}

absl::StatusOr<Communicator> CreateNcclCommunicator(
    int rank, int size,
    absl::FunctionRef<absl::Status(absl::Span<std::byte>)> share_id,
    const NcclOptions& options, std::unique_ptr<Transport> control) {
  absl::Status valid = CheckControl(control.get(), rank, size);
  if (rank < 0 || rank >= size) {
    valid = absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " among ", size));
  }
  TC_ASSIGN_OR_RETURN(
      auto comm, gpu::Join(gpu::StartCall(options.communicator.timeout),
                           valid.ok() ? OpenOwnDevice(options) : valid, rank,
                           size, [&](const absl::Status&, gpu::UniqueId& id) {
                             return share_id(absl::MakeSpan(id));
                           }));
  return gpu::MakeCommunicator(std::move(comm), options.communicator,
                               std::move(control));
}

absl::StatusOr<Communicator> CreateNcclCommunicator(
    ncclComm* comm, const NcclOptions& options,
    std::unique_ptr<Transport> control) {
  if (comm == nullptr)
    return absl::InvalidArgumentError("the ncclComm_t is null");
  TC_ASSIGN_OR_RETURN(const gpu::Platform platform, gpu::Platform::Open());
  auto* foreign = reinterpret_cast<gpu::Comm>(comm);
  TC_ASSIGN_OR_RETURN(const auto self, platform.vendor.nccl->Identify(foreign));
  if (options.gpu.value_or(self.gpu) != self.gpu) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the ncclComm_t is on GPU ", self.gpu, ", not on GPU ", *options.gpu));
  }
  TC_RETURN_IF_ERROR(CheckControl(control.get(), self.rank, self.size));
  TC_ASSIGN_OR_RETURN(auto device, platform.OpenDevice(self.gpu, options));
  auto own = std::make_shared<gpu::WatchedComm>(std::move(device), self.rank,
                                                self.size);
  TC_RETURN_IF_ERROR(gpu::Annotate(
      "duplicating the ncclComm_t",
      own->Duplicate(gpu::StartCall(options.communicator.timeout), foreign)));
  return gpu::MakeCommunicator(std::move(own), options.communicator,
                               std::move(control));
}

absl::Status RunOnGpus(absl::Span<const int> gpus,
                       absl::FunctionRef<absl::Status(Communicator&)> function,
                       const NcclOptions& options) {
  TC_ASSIGN_OR_RETURN(const auto world, gpu::OpenThreadWorld(gpus, options));
  return world->Run(function, {.communicator = options.communicator});
}

}  // namespace treecomm
