#include "treecomm/backends/nccl/cuda/nccl_library.h"

#include <dlfcn.h>
#include <nccl.h>

#include <bit>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

constexpr char kSoname[] = "libnccl.so.2";

#define TC_FOR_EACH_NCCL_CALL(X) \
  X(ncclAllGather)               \
  X(ncclAllReduce)               \
  X(ncclBroadcast)               \
  X(ncclCommAbort)               \
  X(ncclCommCount)               \
  X(ncclCommCuDevice)            \
  X(ncclCommDestroy)             \
  X(ncclCommFinalize)            \
  X(ncclCommGetAsyncError)       \
  X(ncclCommInitRankConfig)      \
  X(ncclCommSplit)               \
  X(ncclCommUserRank)            \
  X(ncclGetErrorString)          \
  X(ncclGetLastError)            \
  X(ncclGetUniqueId)             \
  X(ncclGroupEnd)                \
  X(ncclGroupStart)              \
  X(ncclRecv)                    \
  X(ncclReduce)                  \
  X(ncclReduceScatter)           \
  X(ncclSend)

struct Calls {
#define TC_DECLARE(name) decltype(&::name) name = nullptr;
  // NOLINTNEXTLINE(readability-identifier-naming): NCCL's names.
  TC_FOR_EACH_NCCL_CALL(TC_DECLARE)
#undef TC_DECLARE
};

absl::StatusOr<void*> OpenLibrary() {
  if (void* loaded = dlopen(kSoname, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  const char* chosen = std::getenv("TREECOMM_NCCL_LIBRARY");
  const char* name = chosen != nullptr && *chosen != '\0' ? chosen : kSoname;
  if (void* opened = dlopen(name, RTLD_NOW)) return opened;
  return absl::UnavailableError(
      absl::StrCat(dlerror(), "; set TREECOMM_NCCL_LIBRARY to the path of ",
                   kSoname, ", or add its folder to LD_LIBRARY_PATH"));
}

// NCCL refuses ncclNumTypes.
ncclDataType_t SummedType(DType dtype) {
  switch (dtype) {
    case DType::kI8:
      return ncclInt8;
    case DType::kU8:
      return ncclUint8;
    case DType::kI32:
      return ncclInt32;
    case DType::kU32:
      return ncclUint32;
    case DType::kI64:
      return ncclInt64;
    case DType::kU64:
      return ncclUint64;
    case DType::kF16:
      return ncclFloat16;
    case DType::kBF16:
      return ncclBfloat16;
    case DType::kF32:
      return ncclFloat32;
    case DType::kF64:
      return ncclFloat64;
    default:
      return ncclNumTypes;
  }
}

ncclConfig_t Nonblocking(int max_ctas) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (max_ctas > 0) config.maxCTAs = max_ctas;
  // A child that shares its parent's resources also shares its abort. NCCL
  // reads this of the parent, so it covers only splits of our communicators.
  config.splitShare = 0;
  return config;
}

ncclComm_t Raw(Comm comm) { return reinterpret_cast<ncclComm_t>(comm); }
ncclComm_t* Raw(Comm* comm) { return reinterpret_cast<ncclComm_t*>(comm); }

#define TC_NCCL(call, ...) ToStatus(calls_.call(__VA_ARGS__), #call)

class NcclLibrary final : public NcclApi {
 public:
  absl::StatusOr<int> Load() override {
    const MutexLock lock(mutex_);
    if (version_ != 0) return version_;
    TC_ASSIGN_OR_RETURN(void* library, OpenLibrary());
    const auto get_version = reinterpret_cast<decltype(&ncclGetVersion)>(
        dlsym(library, "ncclGetVersion"));
    int version = 0;
    if (get_version == nullptr || get_version(&version) != ncclSuccess) {
      return absl::UnavailableError("the library has no ncclGetVersion");
    }
    if (version < kOldestVersion) return version;
#define TC_FIND(name)                                                       \
  calls_.name = reinterpret_cast<decltype(&::name)>(dlsym(library, #name)); \
  if (calls_.name == nullptr) {                                             \
    return absl::UnavailableError("the library has no " #name);             \
  }
    TC_FOR_EACH_NCCL_CALL(TC_FIND)
#undef TC_FIND
    return version_ = version;
  }

  absl::StatusOr<UniqueId> GetUniqueId() override {
    ncclUniqueId id;
    TC_RETURN_IF_ERROR(TC_NCCL(ncclGetUniqueId, &id));
    return std::bit_cast<UniqueId>(id);
  }
  absl::Status InitRank(const UniqueId& id, int rank, int size, int max_ctas,
                        Comm* comm) override {
    ncclConfig_t config = Nonblocking(max_ctas);
    return TC_NCCL(ncclCommInitRankConfig, Raw(comm), size,
                   std::bit_cast<ncclUniqueId>(id), rank, &config);
  }
  absl::Status InitBlockingRank(const UniqueId& id, int rank, int size,
                                Comm* comm) override {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    return TC_NCCL(ncclCommInitRankConfig, Raw(comm), size,
                   std::bit_cast<ncclUniqueId>(id), rank, &config);
  }
  absl::Status Split(Comm parent, int color, int key, int max_ctas,
                     Comm* child) override {
    ncclConfig_t config = Nonblocking(max_ctas);
    return TC_NCCL(ncclCommSplit, Raw(parent), color, key, Raw(child), &config);
  }
  absl::StatusOr<Identity> Identify(Comm comm) override {
    Identity self = {};
    TC_RETURN_IF_ERROR(TC_NCCL(ncclCommUserRank, Raw(comm), &self.rank));
    TC_RETURN_IF_ERROR(TC_NCCL(ncclCommCount, Raw(comm), &self.size));
    TC_RETURN_IF_ERROR(TC_NCCL(ncclCommCuDevice, Raw(comm), &self.gpu));
    return self;
  }
  absl::StatusOr<bool> IsReady(Comm comm) override {
    ncclResult_t state = ncclSuccess;
    TC_RETURN_IF_ERROR(TC_NCCL(ncclCommGetAsyncError, Raw(comm), &state));
    TC_RETURN_IF_ERROR(ToStatus(state, "NCCL"));
    if (state != ncclSuccess) return false;
    // Before 2.26 a finished group stays in this thread's state, where
    // PyTorch's next call would find it, until a call that needs a ready
    // communicator.
    if (version_ < 22600) {
      int size = 0;
      TC_RETURN_IF_ERROR(TC_NCCL(ncclCommCount, Raw(comm), &size));
    }
    return true;
  }

  absl::Status GroupStart() override { return TC_NCCL(ncclGroupStart); }
  absl::Status GroupEnd() override { return TC_NCCL(ncclGroupEnd); }

  absl::Status Post(const Transfer& transfer, Comm comm,
                    Stream stream) override {
    const auto [kind, dtype, peer, bytes, src, dst] = transfer;
    auto* on = reinterpret_cast<cudaStream_t>(stream);
    switch (kind) {
      case Transfer::Kind::kSend:
        return TC_NCCL(ncclSend, src, bytes, ncclUint8, peer, Raw(comm), on);
      case Transfer::Kind::kRecv:
        return TC_NCCL(ncclRecv, dst, bytes, ncclUint8, peer, Raw(comm), on);
      case Transfer::Kind::kBroadcast:
        return TC_NCCL(ncclBroadcast, src, dst, bytes, ncclUint8, peer,
                       Raw(comm), on);
      case Transfer::Kind::kAllGather:
        return TC_NCCL(ncclAllGather, src, dst, bytes, ncclUint8, Raw(comm),
                       on);
      case Transfer::Kind::kAllReduce:
        return TC_NCCL(ncclAllReduce, src, dst, bytes / DTypeSize(dtype),
                       SummedType(dtype), ncclSum, Raw(comm), on);
      case Transfer::Kind::kReduce:
        return TC_NCCL(ncclReduce, src, dst, bytes / DTypeSize(dtype),
                       SummedType(dtype), ncclSum, peer, Raw(comm), on);
      case Transfer::Kind::kReduceScatter:
        return TC_NCCL(ncclReduceScatter, src, dst, bytes / DTypeSize(dtype),
                       SummedType(dtype), ncclSum, Raw(comm), on);
    }
    return absl::AbortedError("NCCL has no such transfer");
  }

  absl::Status Finalize(Comm comm) override {
    return TC_NCCL(ncclCommFinalize, Raw(comm));
  }
  void Destroy(Comm comm) override { calls_.ncclCommDestroy(Raw(comm)); }
  void Abort(Comm comm) override { calls_.ncclCommAbort(Raw(comm)); }

 private:
  absl::Status ToStatus(ncclResult_t result, std::string_view call) const {
    if (result == ncclSuccess || result == ncclInProgress) {
      return absl::OkStatus();
    }
    const std::string_view detail = calls_.ncclGetLastError(nullptr);
    return absl::AbortedError(
        absl::StrCat(call, " failed: ", calls_.ncclGetErrorString(result),
                     detail.empty() ? "" : "; NCCL's last warning: ", detail));
  }

  absl::Mutex mutex_;
  int version_ = 0;  // Once set, calls_ is complete and never changes.
  Calls calls_;
};

}  // namespace

std::shared_ptr<NcclApi> CreateNcclLibrary() {
  return std::make_shared<NcclLibrary>();
}

}  // namespace treecomm::internal::gpu
