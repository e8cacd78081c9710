#include "treecomm/backends/nccl/startup.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/launched_process.h"
#include "treecomm/backends/nccl/nccl_transport.h"
#include "treecomm/backends/shm/neighbours.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

std::string CudaVersion(int code) {
  return absl::StrCat(code / 1000, ".", code % 1000 / 10);
}

std::string NcclVersion(int code) {
  const int major = code < 10000 ? 1000 : 10000;  // It changed in 2.9.
  return absl::StrCat(code / major, ".", code % major / 100, ".", code % 100);
}

template <typename... Parts>
absl::Status CannotRun(const Parts&... parts) {
  return absl::UnavailableError(
      absl::StrCat("the NCCL backend cannot run: ", parts...));
}

}  // namespace

std::string NcclSystem::ToString() const {
  return absl::StrCat(gpus, gpus == 1 ? " GPU" : " GPUs", ", NCCL ",
                      NcclVersion(nccl_version), ", CUDA runtime ",
                      CudaVersion(runtime_version), ", driver for CUDA ",
                      CudaVersion(driver_version));
}

namespace internal::gpu {

absl::StatusOr<Platform> Platform::Open() {
  TC_ASSIGN_OR_RETURN(Vendor vendor, LinkedVendor());
  const CudaFacts facts = vendor.cuda->Probe();
  if (facts.driver_version == 0) {
    return CannotRun("no NVIDIA driver was found (libcuda.so.1)");
  }
  // Within a major version, any driver serves any runtime.
  if (facts.driver_version / 1000 < facts.runtime_version / 1000) {
    return CannotRun("the NVIDIA driver is too old: it supports CUDA ",
                     CudaVersion(facts.driver_version),
                     ", and this program was built with CUDA ",
                     CudaVersion(facts.runtime_version));
  }
  if (!facts.gpus.ok()) return CannotRun(facts.gpus.status().message());
  if (*facts.gpus == 0) {
    return CannotRun("no GPU is visible; see CUDA_VISIBLE_DEVICES");
  }
  const absl::StatusOr<int> version = vendor.nccl->Load();
  if (!version.ok()) {
    return CannotRun("no NCCL was found: ", version.status().message());
  }
  if (*version < NcclApi::kOldestVersion) {
    return CannotRun("NCCL ", NcclVersion(*version),
                     " is too old: ", NcclVersion(NcclApi::kOldestVersion),
                     " or later is needed");
  }
  return Platform{std::move(vendor),
                  {.gpus = *facts.gpus,
                   .driver_version = facts.driver_version,
                   .runtime_version = facts.runtime_version,
                   .nccl_version = *version}};
}

absl::StatusOr<std::shared_ptr<GpuDevice>> Platform::OpenDevice(
    int gpu, const NcclOptions& options, absl::Span<const int> peers) const {
  if (gpu < 0 || gpu >= system.gpus) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no GPU ", gpu, ": this process sees ", system.gpus));
  }
  if (options.max_ctas < 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "max_ctas is ", options.max_ctas, ", but must not be negative"));
  }
  if (!options.waits_for_previous_stream && !options.allocate) {
    return absl::InvalidArgumentError(
        "waits_for_previous_stream=false needs an allocator of the caller's");
  }
  return GpuDevice::Create(vendor, gpu, options, peers);
}

CallInfo StartCall(absl::Duration timeout) {
  return {.operation = "Start", .deadline = Deadline::After(timeout)};
}

absl::Status Annotate(std::string_view prefix, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(prefix, ": ", status.message())};
}

absl::StatusOr<std::shared_ptr<WatchedComm>> Join(
    const CallInfo& call, absl::StatusOr<std::shared_ptr<GpuDevice>> device,
    int rank, int size,
    absl::FunctionRef<absl::Status(const absl::Status&, UniqueId&)> share) {
  absl::Status own = device.status();
  UniqueId id = {};  // Stays so if rank 0 fails.
  if (own.ok() && rank == 0) {
    const GpuScope scope(*(*device)->vendor().cuda, (*device)->gpu());
    const absl::StatusOr<UniqueId> made =
        (*device)->vendor().nccl->GetUniqueId();
    own = made.status();
    id = made.value_or(id);
  }
  const absl::Status shared = share(own, id);
  TC_RETURN_IF_ERROR(own);
  TC_RETURN_IF_ERROR(Annotate("starting NCCL", shared));
  if (id == UniqueId{}) {
    return absl::AbortedError(
        "starting NCCL: no id arrived; rank 0 may have failed to start");
  }
  auto comm = std::make_shared<WatchedComm>(*std::move(device), rank, size);
  TC_RETURN_IF_ERROR(Annotate("starting NCCL", comm->Init(call, id)));
  return comm;
}

absl::StatusOr<std::shared_ptr<WatchedComm>> JoinLaunched(
    LaunchedRank self, const NcclOptions& options) {
  // A launcher ends the job when one process fails, so nobody need be told.
  TC_ASSIGN_OR_RETURN(const Platform platform, Platform::Open());
  TC_ASSIGN_OR_RETURN(const int gpu,
                      options.gpu.has_value()
                          ? *options.gpu
                          : self.ChooseGpu(platform.system.gpus));
  TC_ASSIGN_OR_RETURN(auto device, platform.OpenDevice(gpu, options));
  if (!options.id_file.empty()) self.id_file = options.id_file;
  const CallInfo call = StartCall(options.communicator.timeout);
  return Join(call, std::move(device), self.rank, self.size,
              [&](const absl::Status&, UniqueId& id) {
                return ShareThroughFile(self, call.deadline, id);
              });
}

absl::StatusOr<std::unique_ptr<Transport>> OpenHostControl(
    const std::shared_ptr<WatchedComm>& comm, absl::Duration timeout) {
  const char* const variable = std::getenv("TREECOMM_SHM");
  const std::string_view choice =
      absl::StripAsciiWhitespace(variable != nullptr ? variable : "");
  if (!choice.empty() && choice != "0" && choice != "1") {
    return absl::InvalidArgumentError(
        absl::StrCat("TREECOMM_SHM is '", choice, "', but must be 0 or 1"));
  }
  NcclTransport over_nccl(comm, comm->rank());
  std::vector<int> nodes;
  TC_ASSIGN_OR_RETURN(std::unique_ptr<Transport> shared,
                      shm::JoinIfAllAreNeighbours(over_nccl, choice != "0",
                                                  StartCall(timeout), nodes));
  comm->set_nodes(std::move(nodes));
  if (shared != nullptr || open_mpi_control == nullptr) return shared;
  return open_mpi_control(comm->rank(), comm->size(), timeout);
}

absl::StatusOr<Communicator> MakeCommunicator(
    std::shared_ptr<WatchedComm> comm, const CommunicatorOptions& options,
    std::unique_ptr<Transport> control) {
  std::shared_ptr<Device> device = comm->device();
  const int rank = comm->rank();
  return Communicator::Create(std::make_unique<NcclTransport>(
                                  std::move(comm), rank, std::move(control)),
                              std::move(device), options);
}

}  // namespace internal::gpu
}  // namespace treecomm
