// What can be checked of the real CUDA and NCCL side without a GPU.

#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "treecomm/backends/nccl/cuda/fake_libnccl.h"
#include "treecomm/backends/nccl/cuda/nccl_library.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/backends/world.h"

namespace treecomm::internal::gpu {
namespace {

std::string ReadOutput(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("backends/nccl/cuda/" + name).rdbuf();
  return text.str();
}

int Count(std::string_view text, std::string_view part) {
  const std::vector<std::string_view> pieces = absl::StrSplit(text, part);
  return static_cast<int>(pieces.size()) - 1;
}

std::string PtxOf(std::string_view kernel) {
  const std::vector<std::string> entries =
      absl::StrSplit(ReadOutput("kernels.ptx"), ".entry ");
  for (size_t i = 1; i < entries.size(); ++i) {
    if (entries[i].find(kernel) < entries[i].find('(')) return entries[i];
  }
  return "";
}

// Of 16 bytes. `access` is "ld" or "st".
int WideAccesses(std::string_view ptx, std::string_view access) {
  int count = 0;
  for (const char* type :
       {"v4.u32", "v4.b32", "v4.f32", "v2.u64", "v2.b64", "v2.f64"}) {
    count += Count(ptx, absl::StrCat(access, ".global.", type));
  }
  return count;
}

TEST(Ptx, CopiesWithWideAccessesAndTiles) {
  const std::string ptx = PtxOf("TreecommCopy");
  // Plain and strided copies each keep kUnroll in flight.
  EXPECT_GE(WideAccesses(ptx, "ld"), 2 * int{kUnroll});
  EXPECT_GE(WideAccesses(ptx, "st"), 2 * int{kUnroll});
  EXPECT_GT(Count(ptx, "st.shared."), 0);
  EXPECT_EQ(Count(ptx, "div.u64") + Count(ptx, "div.s64"), 0);
}

TEST(Ptx, EveryReductionHasWideAccessesAndRoundsEachStep) {
  int reductions = 0;
  int same_width = 0;
  for (int d = 0; d < kNumDTypes; ++d) {
    for (int o = 0; o < kNumReduceOps; ++o) {
      const auto dtype = static_cast<DType>(d);
      const auto op = static_cast<ReduceOp>(o);
      if (!CanReduce(dtype, op)) continue;
      ++reductions;
      same_width += DTypeSize(ReducedDType(dtype, op)) == DTypeSize(dtype);
    }
  }
  const std::string ptx = PtxOf("TreecommReduce");
  EXPECT_GE(WideAccesses(ptx, "ld"), same_width);
  EXPECT_GE(WideAccesses(ptx, "st"), reductions);
  EXPECT_EQ(Count(ptx, "fma.") + Count(ptx, ".ftz"), 0);
}

TEST(Ptxas, ReportsNoSpillsAndNoStackOnAnyGpu) {
  const std::string report = ReadOutput("kernels.report");
  std::vector<int> gpus = {75, 80, 90};
  if (CUDART_VERSION >= 12080) gpus.insert(gpus.end(), {100, 120});
  for (const int gpu : gpus) {
    EXPECT_EQ(Count(report, absl::StrCat("for 'sm_", gpu, "'")), 2) << report;
  }
  EXPECT_EQ(Count(report, "spill stores"), 2 * std::ssize(gpus));
  EXPECT_EQ(Count(report,
                  " 0 bytes stack frame, 0 bytes spill stores, 0 bytes "
                  "spill loads"),
            2 * std::ssize(gpus));
}

TEST(Start, SaysThatThereIsNoDriverOrNoGpu) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const char* cause = dlopen("libcuda.so.1", RTLD_LAZY) == nullptr
                          ? "no NVIDIA driver was found"
                          : "no GPU is visible";
  constexpr auto kCode = absl::StatusCode::kUnavailable;
  EXPECT_ERROR(GetNcclSystem().status(), kCode, cause);
  EXPECT_ERROR(CreateNcclCommunicator().status(), kCode, cause);
  EXPECT_ERROR(OpenWorld().status(), kCode, cause);
}

// In a child process, since a library that was loaded stays.
TEST(NcclLibraryDeathTest, FindsEveryCallInTheInstalledNccl) {
  const auto load = [] {
    unsetenv("TREECOMM_NCCL_LIBRARY");
    const bool linked = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    const absl::StatusOr<int> version = CreateNcclLibrary()->Load();
    const bool installed = dlopen("libnccl.so.2", RTLD_LAZY);
    std::_Exit(!linked && version.ok() == installed ? 0 : 1);
  };
  EXPECT_EXIT(load(), testing::ExitedWithCode(0), "");
}

template <typename T>
T At(uintptr_t address) {
  return reinterpret_cast<T>(address);
}

void CheckTransfers(NcclApi& nccl, const FakeLibnccl& fake) {
  using Kind = Transfer::Kind;
  const auto post = [&](Kind kind, DType dtype = DType::kF64) {
    EXPECT_OK(nccl.Post(
        {kind, dtype, 5, 64, At<std::byte*>(0xa), At<std::byte*>(0xb)},
        At<Comm>(0xc), At<Stream>(0xd)));
    return fake.last_call;
  };
  EXPECT_EQ(post(Kind::kSend), "send 0xa 64 1 5 0xc 0xd");
  EXPECT_EQ(post(Kind::kRecv), "recv 0xb 64 1 5 0xc 0xd");
  EXPECT_EQ(post(Kind::kBroadcast), "broadcast 0xa 0xb 64 1 5 0xc 0xd");
  EXPECT_EQ(post(Kind::kAllGather), "allgather 0xa 0xb 64 1 0xc 0xd");
  EXPECT_EQ(post(Kind::kReduce), "reduce 0xa 0xb 8 8 0 5 0xc 0xd");
  EXPECT_EQ(post(Kind::kReduceScatter), "reducescatter 0xa 0xb 8 8 0 0xc 0xd");
  const std::pair<DType, ncclDataType_t> types[] = {
      {DType::kI8, ncclInt8},     {DType::kU8, ncclUint8},
      {DType::kI32, ncclInt32},   {DType::kU32, ncclUint32},
      {DType::kI64, ncclInt64},   {DType::kU64, ncclUint64},
      {DType::kF16, ncclFloat16}, {DType::kBF16, ncclBfloat16},
      {DType::kF32, ncclFloat32}, {DType::kF64, ncclFloat64}};
  for (const auto& [dtype, type] : types) {
    EXPECT_EQ(post(Kind::kAllReduce, dtype),
              absl::StrCat("allreduce 0xa 0xb ", 64 / DTypeSize(dtype), " ",
                           int{type}, " 0 0xc 0xd"));
  }
}

void CheckLifecycle(NcclApi& nccl, FakeLibnccl& fake) {
  Comm comm = At<Comm>(0xc);
  fake.result = ncclInProgress;
  EXPECT_OK(
      nccl.InitRank(nccl.GetUniqueId().value(), 1, 2, 0, At<Comm*>(0x10)));
  EXPECT_EQ(fake.last_call, "init 0x10 id 1 2 0 -1");
  EXPECT_OK(nccl.Split(comm, 3, 4, 8, At<Comm*>(0x10)));
  EXPECT_EQ(fake.last_call, "split 0xc 3 4 0x10 0 8");
  EXPECT_OK(nccl.Finalize(comm));
  EXPECT_EQ(fake.last_call, "finalize 0xc");
  EXPECT_FALSE(nccl.IsReady(comm).value());
  fake.result = ncclRemoteError;
  EXPECT_ERROR(nccl.IsReady(comm).status(), kAborted, "remote error");
  EXPECT_ERROR(nccl.GroupEnd(), kAborted, "ncclGroupEnd", "socket closed");
  fake.result = ncclSuccess;
  EXPECT_TRUE(nccl.IsReady(comm).value());
  const NcclApi::Identity self = nccl.Identify(comm).value();
  EXPECT_TRUE(self.rank == 1 && self.size == 2 && self.gpu == 3);
  nccl.Destroy(comm);
  EXPECT_EQ(fake.last_call, "destroy 0xc");
  nccl.Abort(comm);
  EXPECT_EQ(fake.last_call, "abort 0xc");
}

TEST(NcclLibrary, LoadsAtRunTimeAndPassesArgumentsOn) {
  constexpr auto kCode = absl::StatusCode::kUnavailable;
  const std::shared_ptr<NcclApi> nccl = CreateNcclLibrary();
  setenv("TREECOMM_NCCL_LIBRARY", "./missing.so", 1);
  EXPECT_ERROR(nccl->Load().status(), kCode, "missing.so", "LD_LIBRARY_PATH");
  setenv("TREECOMM_NCCL_LIBRARY", "libm.so.6", 1);
  EXPECT_ERROR(nccl->Load().status(), kCode, "ncclGetVersion");

  // A copy that is loaded already wins over the variable.
  void* library = dlopen("backends/nccl/cuda/libfake_nccl.so", RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  FakeLibnccl& fake =
      *reinterpret_cast<FakeLibnccl* (*)()>(dlsym(library, "FakeState"))();
  for (const int version : {21205, 29999}) {
    fake.version = version;
    ASSERT_EQ(nccl->Load().value_or(0), version);
  }
  CheckTransfers(*nccl, fake);
  CheckLifecycle(*nccl, fake);

  for (const int version : {21901, 22501, 22602}) {
    fake = {.version = version, .result = ncclInProgress};
    const std::shared_ptr<NcclApi> other = CreateNcclLibrary();
    ASSERT_EQ(other->Load().value_or(0), version);
    EXPECT_FALSE(other->IsReady(At<Comm>(0xc)).value());
    fake.result = ncclSuccess;
    EXPECT_TRUE(other->IsReady(At<Comm>(0xc)).value());
    EXPECT_EQ(fake.counts, version < 22600 ? 1 : 0)
        << "a finished group must be cleared, once";
  }
}

}  // namespace
}  // namespace treecomm::internal::gpu
