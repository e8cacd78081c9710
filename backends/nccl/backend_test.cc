// What calls cost, how long memory lives, and what failures do, on the
// stand-in.

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/stand_in/stand_in.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/backends/nccl/vendor.h"
#include "treecomm/sim/launch.h"

namespace treecomm::internal::gpu {
namespace {

using Counters = NcclStandIn::Counters;
using Schedule = NcclStandInOptions::Schedule;
using RankFunction = absl::FunctionRef<absl::Status(Communicator&)>;

constexpr absl::Duration kShort = absl::Milliseconds(30);

// Only the watchdog can bring this about.
void AwaitAbort(const NcclStandIn& stand_in, int gpu) {
  while (!stand_in.counters(gpu).calls.contains("ncclCommAbort")) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

// Two GPUs that do nothing until the host waits, and never notice a dead peer.
class Backend : public testing::Test {
 protected:
  ~Backend() override { EXPECT_OK(stand_in_.CheckNoLeaks()); }

  void Run(RankFunction function, const NcclOptions& options = {}) {
    EXPECT_OK(RunOnGpus({}, function, options));
  }

  void RunWithHostControl(RankFunction function) {
    EXPECT_OK(Launch(2, [&](BareRank& host) -> absl::Status {
      const int gpu = host.transport->rank();
      TC_ASSIGN_OR_RETURN(
          Communicator comm,
          CreateNcclCommunicator(std::move(host.transport), {.gpu = gpu}));
      return function(comm);
    }));
  }

  // What `function` adds to the rank's counters.
  Counters Cost(Communicator& comm,
                absl::FunctionRef<absl::Status()> function) {
    Counters before = stand_in_.counters(comm.rank());
    EXPECT_OK(function());
    Counters cost = stand_in_.counters(comm.rank());
    cost.host_waits -= before.host_waits;
    cost.allocations -= before.allocations;
    for (auto& [name, count] : cost.calls) count -= before.calls[name];
    return cost;
  }

  NcclStandIn stand_in_{
      {.gpus = 2, .schedule = Schedule::kLazy, .notices_dead_peers = false}};
};

// Only what is on the GPU can be prepared.
Tree OnGpu(Communicator& comm, int value) {
  return ToDevice(comm, Sample(value)).value();
}

// Leaves of two dtypes, each with memory of its own.
Tree ManyLeaves(Communicator& comm) {
  std::vector<Tree> leaves;
  for (int i = 0; i < 300; ++i) {
    leaves.push_back(
        ToDevice(comm, Tensor::Zeros(i % 2 == 0 ? DType::kBF16 : DType::kI16,
                                     {1 + i % 40})
                           .value())
            .value());
  }
  return Tree::List(std::move(leaves));
}

Layout OnBoth(const Placement& placement) {
  return Layout(Mesh({2}), {placement});
}

std::vector<std::function<absl::Status()>> Calls(Communicator& comm,
                                                 const Tree& tree) {
  return {[&] { return AllReduce(comm, tree).status(); },
          [&] { return Broadcast(comm, tree).status(); },
          [&] { return AllGather(comm, tree).status(); },
          [&] { return AllGatherConcat(comm, tree).status(); },
          [&] {
            return Reshard(comm, tree, OnBoth(Partial{}), OnBoth(Shard{0}))
                .status();
          },
          [&] {
            return Reshard(comm, tree,
                           OnBoth(Shard{.rule = ShardRule::kBalanced}),
                           OnBoth(Replicate{}))
                .status();
          },
          [&] { return AllReduce(comm, Sample(1)).status(); }};
}

TEST_F(Backend, AKnownStructureWaitsOnceAndPacksInOneLaunch) {
  Run([&](Communicator& comm) {
    const Tree tree = ManyLeaves(comm);
    for (const auto& call : Calls(comm, tree)) {
      TC_RETURN_IF_ERROR(call());
      Counters cost = Cost(comm, call);
      EXPECT_EQ(cost.host_waits, 1);
      EXPECT_LE(cost.calls["ncclGroupEnd"], 2);
      EXPECT_LE(cost.calls["cudaLaunchKernel"], 3);  // Pack, reduce, unpack.
    }
    return absl::OkStatus();
  });
}

TEST_F(Backend, WithAHostTransportNoCallWaitsForTheGpu) {
  RunWithHostControl([&](Communicator& comm) -> absl::Status {
    const Tree tree = ManyLeaves(comm);
    for (const auto& call : Calls(comm, tree)) TC_RETURN_IF_ERROR(call());
    const absl::StatusOr<Tree> sum = AllReduce(comm, Sample(2));
    const Counters counters = stand_in_.counters(comm.rank());
    EXPECT_EQ(counters.host_waits, 0);
    EXPECT_GT(counters.unfinished, 300);
    TC_RETURN_IF_ERROR(Barrier(comm));
    TC_RETURN_IF_ERROR(ExpectSample(comm, sum, 4));

    TC_ASSIGN_OR_RETURN(auto child, Split(comm, 0, {.key = -comm.rank()}));
    EXPECT_EQ(Cost(comm, [&] { return Barrier(*child); }).host_waits, 0);
    return ExpectWorking(*child);
  });
}

TEST_F(Backend, APreparedRunNeitherWaitsNorAllocates) {
  Run([&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Prepared sum, PrepareAllReduce(comm, ManyLeaves(comm)));
    TC_RETURN_IF_ERROR(comm.Synchronize());
    for (int run = 0; run < 20; ++run) {
      Counters cost = Cost(comm, [&] { return sum.Run(); });
      EXPECT_EQ(cost.host_waits + cost.allocations, 0);
      EXPECT_EQ(cost.calls["cudaMemcpyAsync"], 0);
      EXPECT_EQ(cost.calls["ncclGroupEnd"], 1);
    }
    return absl::OkStatus();
  });
}

TEST_F(Backend, APreparedReshardIsCapturedAndReplayed) {
  void* streams[] = {*stand_in_.CreateStream(0), *stand_in_.CreateStream(1)};
  Run(
      [&](Communicator& comm) -> absl::Status {
        TC_ASSIGN_OR_RETURN(
            Prepared rows, PrepareReshard(comm, OnGpu(comm, 1 + comm.rank()),
                                          OnBoth(Partial{}), OnBoth(Shard{0})));
        // This one fills its result with zeros first.
        TC_ASSIGN_OR_RETURN(Prepared parts, PrepareReshard(comm, rows.result(),
                                                           OnBoth(Shard{0}),
                                                           OnBoth(Partial{})));
        TC_ASSIGN_OR_RETURN(const auto replay,
                            stand_in_.Capture(streams[comm.rank()], [&] {
                              TC_RETURN_IF_ERROR(rows.Run());
                              return parts.Run();
                            }));
        TC_RETURN_IF_ERROR(replay());
        return ExpectSample(comm, AllReduce(comm, parts.result()), 3);
      },
      {.stream = [&](int gpu) { return streams[gpu]; }});
}

TEST_F(Backend, PinnedMemoryIsReused) {
  Run([&](Communicator& comm) {
    for (int call = 0; call < 10; ++call) {
      Counters cost = Cost(comm, [&] { return ExpectWorking(comm); });
      EXPECT_TRUE(call < 2 || cost.calls["cudaHostAlloc"] == 0);
    }
    return absl::OkStatus();
  });
}

TEST_F(Backend, EmitsNvtxRanges) {
  Run([&](Communicator& comm) {
    return AllReduce(comm, ManyLeaves(comm)).status();
  });
  const std::vector<std::string> ranges = stand_in_.counters(0).ranges;
  for (const char* range : {"AllReduce", "AllReduce/agree", "AllReduce/pack",
                            "AllReduce/move", "AllReduce/reduce"}) {
    EXPECT_NE(std::find(ranges.begin(), ranges.end(), range), ranges.end())
        << range;
  }
}

TEST_F(Backend, KeepsInputsUntilTheGpuIsDone) {
  RunWithHostControl([&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Tree input, ToDevice(comm, Sample(1)));
    const std::weak_ptr owner = input[0].as<Tensor>()->owner();
    const absl::StatusOr<Tree> sum = AllReduce(comm, input);
    input = Tree();
    TC_RETURN_IF_ERROR(Barrier(comm));
    EXPECT_FALSE(owner.expired());
    TC_RETURN_IF_ERROR(Barrier(comm));
    TC_RETURN_IF_ERROR(comm.Synchronize());
    EXPECT_TRUE(owner.expired());
    return ExpectSample(comm, sum, 2);
  });
}

// Far more in all than the stand-in's GPU has, while it runs nothing unasked.
TEST(HostAhead, DroppedResultsAndInputsDoNotUseUpTheGpusMemory) {
  NcclStandIn stand_in(
      {.gpus = 2, .memory_bytes = 16 << 20, .schedule = Schedule::kLazy});
  EXPECT_OK(Launch(2, [&](BareRank& host) -> absl::Status {
    const int gpu = host.transport->rank();
    TC_ASSIGN_OR_RETURN(
        Communicator comm,
        CreateNcclCommunicator(std::move(host.transport), {.gpu = gpu}));
    const Tree zeros = Tensor::Zeros(DType::kF32, {1 << 18}).value();
    TC_ASSIGN_OR_RETURN(const Tree kept, ToDevice(comm, zeros));
    TC_ASSIGN_OR_RETURN(Tree sum, AllReduce(comm, kept));
    const std::weak_ptr owner = sum.as<Tensor>()->owner();
    sum = Tree();
    EXPECT_TRUE(owner.expired());
    for (int call = 0; call < 40; ++call) {
      TC_ASSIGN_OR_RETURN(const Tree dropped, ToDevice(comm, zeros));
      TC_RETURN_IF_ERROR(AllReduce(comm, dropped).status());
    }
    return comm.Synchronize();
  }));
  EXPECT_OK(stand_in.CheckNoLeaks());
}

TEST_F(Backend, ResultsOutliveTheirCommunicator) {
  Tree kept[2];
  Run([&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(kept[comm.rank()], AllReduce(comm, Sample(1)));
    return absl::OkStatus();
  });
  Run([&](Communicator& comm) {
    return ExpectSample(comm, kept[comm.rank()], 2);
  });
}

TEST_F(Backend, UsesTheCallersAllocatorOnChangingStreams) {
  const std::shared_ptr<CudaApi> cuda = LinkedVendor()->cuda;
  Pool pool = cuda->CreatePool({}).value();
  void* streams[2][2];
  for (int i = 0; i < 4; ++i)
    streams[i / 2][i % 2] = *stand_in_.CreateStream(i / 2);
  int steps[2] = {};
  NcclOptions options = {
      .stream = [&](int gpu) { return streams[gpu][steps[gpu] % 2]; }};
  // Like PyTorch's, it frees in the order of the stream that it allocated on.
  options.allocate = [&](int gpu, int64_t bytes,
                         void* raw) -> absl::StatusOr<std::shared_ptr<void>> {
    auto* stream = static_cast<Stream>(raw);
    TC_ASSIGN_OR_RETURN(std::byte * memory,
                        cuda->Allocate(pool, bytes, stream));
    return std::shared_ptr<std::byte>(memory, [=](std::byte* dead) {
      const GpuScope scope(*cuda, gpu);
      cuda->Free(dead, stream);
    });
  };
  Run(
      [&](Communicator& comm) -> absl::Status {
        TC_ASSIGN_OR_RETURN(Tree tree, ToDevice(comm, Sample(1)));
        for (int& step = steps[comm.rank()]; ++step < 6;) {
          TC_ASSIGN_OR_RETURN(tree, AllReduce(comm, tree));
        }
        // Only the device's own order protects a buffer that no call retains.
        TC_ASSIGN_OR_RETURN(Buffer old, comm.device().Allocate(64));
        ++steps[comm.rank()];
        CopyBatch late;
        late.Add(old.get(), old.get() + 32, 32);
        TC_RETURN_IF_ERROR(comm.device().Run(late));
        old.reset();
        return ExpectSample(comm, tree, 32);
      },
      options);
  cuda->DestroyPool(pool);
  EXPECT_EQ(stand_in_.counters(1).calls.count("cudaMemPoolCreate"), 0);
}

TEST_F(Backend, RefusesBadAllocatorsAndStreams) {
  const auto error = [](const NcclOptions& options) {
    return RunOnGpus(
        {0},
        [](Communicator& comm) { return comm.device().Allocate(8).status(); },
        options);
  };
  const auto gives = [](const absl::StatusOr<std::shared_ptr<void>>& memory) {
    return NcclOptions{.allocate = [=](int, int64_t, void*) { return memory; }};
  };
  constexpr auto kFull = absl::StatusCode::kResourceExhausted;
  EXPECT_ERROR(error(gives(absl::UnknownError("full"))), kFull,
               "8 bytes: full");
  EXPECT_ERROR(error(gives(std::shared_ptr<void>())), kFull, "null");
  EXPECT_ERROR(error(gives(std::shared_ptr<void>(std::shared_ptr<void>(),
                                                 reinterpret_cast<void*>(32)))),
               kFull, "aligned");
  EXPECT_ERROR(
      error({.stream = [](int) { return reinterpret_cast<void*>(2); }}),
      kAborted, "cudaStreamPerThread");
  EXPECT_OK(error({.stream = [](int) { return reinterpret_cast<void*>(1); }}));
}

TEST_F(Backend, CapturesOnASideStreamAndRefusesOtherCalls) {
  void* sides[] = {*stand_in_.CreateStream(0), *stand_in_.CreateStream(1)};
  void* current[2] = {};
  Run(
      [&](Communicator& comm) -> absl::Status {
        void* side = sides[comm.rank()];
        TC_ASSIGN_OR_RETURN(Prepared sum,
                            PrepareAllReduce(comm, OnGpu(comm, 3)));
        TC_RETURN_IF_ERROR(comm.Synchronize());
        current[comm.rank()] = side;
        TC_ASSIGN_OR_RETURN(const auto replay,
                            stand_in_.Capture(side, [&] { return sum.Run(); }));
        TC_RETURN_IF_ERROR(replay());
        TC_RETURN_IF_ERROR(ExpectSample(comm, sum.result(), 6));
        EXPECT_ERROR(
            stand_in_.Capture(side, [&] { return Barrier(comm); }).status(),
            kAborted, "only Prepared::Run");
        return absl::OkStatus();
      },
      {.stream = [&](int gpu) { return current[gpu]; }});
}

// Rank 0 calls `last` once both ranks have a graph, which outlives the run.
void RunWithLiveGraphs(
    absl::Duration patience,
    absl::FunctionRef<void(NcclStandIn&, Communicator&)> last) {
  NcclStandIn stand_in({.gpus = 2, .close_patience = patience});
  void* streams[] = {*stand_in.CreateStream(0), *stand_in.CreateStream(1)};
  std::function<absl::Status()> graphs[2];
  EXPECT_OK(RunOnGpus(
      {},
      [&](Communicator& comm) -> absl::Status {
        TC_ASSIGN_OR_RETURN(Prepared sum,
                            PrepareAllReduce(comm, OnGpu(comm, 3)));
        TC_ASSIGN_OR_RETURN(
            graphs[comm.rank()],
            stand_in.Capture(streams[comm.rank()], [&] { return sum.Run(); }));
        if (comm.rank() == 0) last(stand_in, comm);
        return absl::OkStatus();
      },
      {.stream = [&](int gpu) { return streams[gpu]; }}));
  EXPECT_ERROR(stand_in.CheckNoLeaks(), absl::StatusCode::kInternal, "leaked");
  graphs[0] = graphs[1] = nullptr;
  while (!stand_in.CheckNoLeaks().ok()) absl::SleepFor(absl::Milliseconds(5));
}

TEST(Teardown, IsNotHeldUpByALiveGraph) {
  RunWithLiveGraphs(absl::Milliseconds(500),
                    [](NcclStandIn&, Communicator& comm) { comm.Abort(); });
}

// An abort that cannot end begins at each of the call's changes of GPU in turn.
// One of those lies between its look for a failure and its taking of the lock.
TEST(Teardown, DoesNotHoldUpACallThatItOvertakes) {
  int aborted = 0;
  for (int nth = 0, seen = 0; nth <= seen; ++nth) {
    seen = 0;
    RunWithLiveGraphs(kShort, [&](NcclStandIn& stand_in, Communicator& comm) {
      const Vendor vendor = LinkedVendor().value();
      const GpuScope elsewhere(*vendor.cuda, 1);
      NcclStandIn::Interleave(
          [&](std::string_view name) {
            if (name != "cudaSetDevice" || seen++ != nth) return;
            comm.Abort();
            AwaitAbort(stand_in, 0);
          },
          [&] { aborted += absl::IsAborted(comm.Synchronize()); });
    });
  }
  EXPECT_GE(aborted, 3);
}

TEST_F(Backend, ReleasingMemoryWaitsForTheFreesBeforeItTrims) {
  RunWithHostControl([&](Communicator& comm) -> absl::Status {
    Device& device = comm.device();
    TC_RETURN_IF_ERROR(device.Allocate(64).status());
    device.Retain(device.Allocate(64).value());
    device.ReleaseUnusedMemory();
    Counters counters = stand_in_.counters(comm.rank());
    EXPECT_EQ(counters.calls["cudaFreeAsync"], 2);
    EXPECT_EQ(counters.calls["cudaMemPoolTrimTo"], 1);
    EXPECT_EQ(counters.early_trims, 0);
    return absl::OkStatus();
  });
}

TEST(ReleasingMemory, GivesUpBehindAStuckCollective) {
  NcclStandIn stand_in({.gpus = 2,
                        .notices_dead_peers = false,
                        .close_patience = absl::Milliseconds(500)});
  EXPECT_OK(RunOnGpus({}, [&](Communicator& comm) -> absl::Status {
    const int other = 1 - comm.rank();
    TC_ASSIGN_OR_RETURN(Prepared ring,
                        PrepareSendRecv(comm, OnGpu(comm, 1), other, other));
    if (comm.rank() == 1) return absl::OkStatus();
    TC_RETURN_IF_ERROR(ring.Run());
    TC_RETURN_IF_ERROR(comm.device().Allocate(64).status());
    comm.device().ReleaseUnusedMemory();
    EXPECT_EQ(stand_in.counters(0).early_trims, 1);
    comm.Abort();
    return absl::OkStatus();
  }));
}

TEST_F(Backend, ARankInNoGroupSplitsWithAColourAndKeepsNothing) {
  Run([&](Communicator& comm) -> absl::Status {
    const bool member = comm.rank() == 1;
    TC_ASSIGN_OR_RETURN(auto child,
                        Split(comm, member ? std::optional(0) : std::nullopt));
    EXPECT_EQ(child.has_value(), member);
    EXPECT_EQ(stand_in_.counters(comm.rank()).calls["ncclCommDestroy"],
              member ? 0 : 1);
    if (member) TC_RETURN_IF_ERROR(ExpectWorking(*child));
    return ExpectWorking(comm);
  });
}

TEST_F(Backend, NoticesStuckWorkThatNobodyWaitsFor) {
  Run([&](Communicator& comm) -> absl::Status {
    TC_ASSIGN_OR_RETURN(Prepared ring,
                        PrepareSendRecv(comm, OnGpu(comm, 1), 1 - comm.rank(),
                                        1 - comm.rank()));
    if (comm.rank() == 1) return absl::OkStatus();
    EXPECT_OK(ring.Run(absl::Milliseconds(300)));
    AwaitAbort(stand_in_, 0);
    EXPECT_ERROR(comm.Synchronize(), kTooLate, "the GPU's work for Run",
                 "300ms waiting for rank 1");
    return absl::OkStatus();
  });
}

TEST_F(Backend, AnAsynchronousErrorReleasesTheHostTransport) {
  RunWithHostControl([&](Communicator& comm) {
    if (comm.rank() == 0) {
      // The call's own check passes, and the watchdog's next one fails.
      stand_in_.FailCall(0, "ncclCommGetAsyncError", 1);
      EXPECT_ERROR(Barrier(comm), kAborted, "ncclCommGetAsyncError");
    }
    AwaitAbort(stand_in_, 0);
    return absl::OkStatus();
  });
}

TEST_F(Backend, ADeadlineNamesThePeerAndAbortsNccl) {
  Run([&](Communicator& comm) {
    if (comm.rank() == 0) {
      EXPECT_ERROR(Recv(comm, 1, {.timeout = kShort}).status(), kTooLate,
                   "30ms waiting for rank 1");
    }
    AwaitAbort(stand_in_, 0);
    return absl::OkStatus();
  });
}

TEST_F(Backend, OneThreadsErrorReleasesTheOthers) {
  const absl::Status status = RunOnGpus({}, [](Communicator& comm) {
    return comm.rank() == 1 ? absl::NotFoundError("no data") : Barrier(comm);
  });
  EXPECT_ERROR(status, absl::StatusCode::kNotFound, "rank 1: no data");
}

TEST_F(Backend, OneThreadsErrorReleasesThoseInASplit) {
  std::optional<Communicator> kept;
  const absl::Status status = RunOnGpus({}, [&](Communicator& comm) {
    TC_ASSIGN_OR_RETURN(std::optional<Communicator> child, Split(comm, 0));
    if (comm.rank() == 0) return Barrier(*child);
    kept = std::move(child);
    return absl::NotFoundError("no data");
  });
  EXPECT_ERROR(status, absl::StatusCode::kNotFound, "rank 1: no data");
}

// Uses every call that the backend makes.
absl::Status RunEverything(NcclStandIn& stand_in) {
  void* streams[] = {*stand_in.CreateStream(0), *stand_in.CreateStream(1)};
  bool switched[2] = {};
  const auto program = [&](Communicator& comm) -> absl::Status {
    const int other = 1 - comm.rank();
    TC_RETURN_IF_ERROR(ExpectWorking(comm));
    switched[comm.rank()] = true;
    TC_RETURN_IF_ERROR(ExpectSample(
        comm, SendRecv(comm, Sample(comm.rank()), other, other), other));
    TC_ASSIGN_OR_RETURN(auto child, Split(comm, 0));
    TC_ASSIGN_OR_RETURN(const Tree fives, ToDevice(*child, Sample(5)));
    TC_ASSIGN_OR_RETURN(Prepared copy, PrepareBroadcast(*child, fives));
    TC_RETURN_IF_ERROR(copy.Run());
    TC_RETURN_IF_ERROR(ExpectSample(*child, copy.result(), 5));
    const Tensor large = Tensor::Zeros(DType::kF32, {17'000}).value();
    TC_RETURN_IF_ERROR(Reduce(comm, large).status());
    return AllReduce(comm, large).status();
  };
  return RunOnGpus({}, program, {.stream = [&](int gpu) {
                     return switched[gpu] ? streams[gpu] : nullptr;
                   }});
}

// Each run gives right data or an error, breaks no rule, and leaks nothing.
TEST(Faults, AnyCallOfTheVendorMayFail) {
  Counters clean[2];
  {
    NcclStandIn stand_in({.gpus = 2});
    ASSERT_TRUE(IsOk(RunEverything(stand_in)));
    for (const int gpu : {0, 1}) clean[gpu] = stand_in.counters(gpu);
  }
  std::set<std::string> failed;
  uint64_t seed = 0;
  for (const int gpu : {0, 1}) {
    for (const auto& [name, count] : clean[gpu].calls) {
      for (int64_t nth = 0; nth < count; ++nth) {
        SCOPED_TRACE(absl::StrCat(name, " #", nth, " on GPU ", gpu));
        NcclStandIn stand_in({.gpus = 2, .seed = ++seed});
        stand_in.FailCall(gpu, name, nth);
        const absl::Status status = RunEverything(stand_in);
        ASSERT_TRUE(IsOk(stand_in.CheckNoLeaks()));
        ASSERT_TRUE(status.ok() || stand_in.failed_calls() == 1) << status;
        if (stand_in.failed_calls() == 0) break;
        failed.insert(name);
      }
    }
  }
  for (const char* name : {"cudaEventCreate",
                           "cudaEventQuery",
                           "cudaEventRecord",
                           "cudaHostAlloc",
                           "cudaFuncGetAttributes",
                           "cudaLaunchKernel",
                           "cudaMallocFromPoolAsync",
                           "cudaMemPoolCreate",
                           "cudaMemcpyAsync",
                           "cudaSetDevice",
                           "cudaStreamIsCapturing",
                           "cudaStreamWaitEvent",
                           "ncclAllGather",
                           "ncclAllReduce",
                           "ncclBroadcast",
                           "ncclCommFinalize",
                           "ncclCommGetAsyncError",
                           "ncclCommInitRankConfig",
                           "ncclCommSplit",
                           "ncclGetUniqueId",
                           "ncclGroupEnd",
                           "ncclGroupStart",
                           "ncclRecv",
                           "ncclReduce",
                           "ncclSend"}) {
    EXPECT_TRUE(failed.contains(name)) << name;
  }
}

}  // namespace
}  // namespace treecomm::internal::gpu
