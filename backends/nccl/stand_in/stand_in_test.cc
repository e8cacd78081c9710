// The stand-in catches planted faults, and passes their correct twins.

#include "treecomm/backends/nccl/stand_in/stand_in.h"

#include <cstring>
#include <functional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/backends/nccl/kernels/table_builder.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/backends/nccl/vendor.h"

namespace treecomm::internal::gpu {
namespace {

using Kind = Transfer::Kind;
using Schedule = NcclStandInOptions::Schedule;

constexpr int64_t kBytes = 64;

// Three GPUs with a communicator, two buffers and a second stream each, driven
// by one thread. Calls report broken rules to the stand-in too, so their own
// results are dropped.
struct Rig {
  explicit Rig(const NcclStandInOptions& options) : stand_in(options) {
    const UniqueId id = nccl.GetUniqueId().value();
    for (int gpu = kGpus - 1; gpu >= 0; --gpu) {
      On(gpu);
      EXPECT_OK(nccl.InitRank(id, gpu, kGpus, 0, &comm[gpu]));
      a[gpu] = cuda.Allocate(pool, kBytes, nullptr).value();
      b[gpu] = cuda.Allocate(pool, kBytes, nullptr).value();
      side[gpu] = cuda.CreateStream().value();
      cuda.SynchronizeGpu();
    }
    for (Comm each : comm) Poll(each);
  }

  void On(int gpu) { EXPECT_OK(cuda.SetGpu(gpu)); }

  void Poll(Comm polled) {
    while (!nccl.IsReady(polled).value_or(true)) {
    }
  }

  void Start(int rank, const std::vector<Transfer>& group,
             Stream stream = nullptr) {
    On(rank);
    nccl.GroupStart().IgnoreError();
    for (const Transfer& t : group)
      nccl.Post(t, comm[rank], stream).IgnoreError();
    nccl.GroupEnd().IgnoreError();
  }

  void Issue(int rank, const std::vector<Transfer>& group,
             Stream stream = nullptr) {
    Start(rank, group, stream);
    Poll(comm[rank]);
  }

  Transfer Send(int rank, int peer, int64_t bytes = kBytes) const {
    return {.kind = Kind::kSend, .peer = peer, .bytes = bytes, .src = a[rank]};
  }
  Transfer Recv(int rank, int peer, int64_t bytes = kBytes) const {
    return {.kind = Kind::kRecv, .peer = peer, .bytes = bytes, .dst = b[rank]};
  }

  // The last rank may spoil its part.
  void Collective(Transfer t, const std::function<void(Transfer&)>& spoil) {
    for (int rank = 0; rank < kGpus; ++rank) {
      t.src = a[rank];
      t.dst = b[rank];
      if (rank == kGpus - 1 && faulty) spoil(t);
      Issue(rank, {t});
    }
  }

  void Memcpy(std::byte* dst, const std::byte* src, Direction direction,
              Stream stream = nullptr) {
    cuda.Memcpy(dst, src, kBytes, direction, stream).IgnoreError();
  }
  void Copy(Stream stream = nullptr) {
    Memcpy(b[0], a[0], Direction::kWithinDevice, stream);
  }
  void Order(Stream first, Stream second) {
    EXPECT_OK(cuda.Record(event, first));
    EXPECT_OK(cuda.StreamWait(second, event));
  }

  // Lets `spoil` change the task of a kernel that copies a to b.
  void CopyKernel(const std::function<void(CopyTask&)>& spoil) {
    CopyBatch batch;
    batch.Add(a[0], b[0], kBytes);
    KernelArgs args = BuildTable(batch).value().args;
    if (faulty)
      spoil(
          *reinterpret_cast<CopyTask*>(args.inline_table + args.tasks_offset));
    EXPECT_OK(cuda.Launch(Kernel::kCopy, args, nullptr));
  }

  void Duplicate(Comm* children) {
    for (int rank = 0; rank < kGpus; ++rank) {
      nccl.Split(comm[rank], 0, rank, /*max_ctas=*/0, &children[rank])
          .IgnoreError();
    }
  }

  absl::Status Verdict() {
    absl::Status status = stand_in.Check();
    for (Comm each : comm) {
      if (each != nullptr) status.Update(nccl.IsReady(each).status());
    }
    return status;
  }

  static constexpr int kGpus = 3;

  bool faulty = false;
  NcclStandIn stand_in;
  const Vendor vendor = LinkedVendor().value();
  CudaApi& cuda = *vendor.cuda;
  NcclApi& nccl = *vendor.nccl;
  Pool pool = cuda.CreatePool({}).value();
  Comm comm[kGpus] = {};
  std::byte* a[kGpus];
  std::byte* b[kGpus];
  Stream side[kGpus];
  std::byte* pinned = cuda.AllocatePinned(kBytes).value();
  Event event = (On(0), cuda.CreateEvent().value());
};

// `plant` makes its mistake only if the rig is faulty.
void ExpectCaught(std::string_view phrase, void (*plant)(Rig&),
                  Schedule schedule = Schedule::kRandom) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Rig rig({.gpus = Rig::kGpus, .schedule = schedule, .seed = seed / 2});
    rig.faulty = seed % 2 == 1;
    plant(rig);
    const absl::Status verdict = rig.Verdict();
    if (rig.faulty) {
      EXPECT_TRUE(absl::StrContains(verdict.message(), phrase))
          << "not \"" << phrase << "\": " << verdict;
    } else {
      EXPECT_OK(verdict) << "the twin of \"" << phrase << "\"";
    }
  }
}

TEST(StandIn, CatchesAMissingWait) {
  ExpectCaught(
      "no wait between",
      [](Rig& r) {
        r.Copy();
        if (!r.faulty) r.Order(nullptr, r.side[0]);
        r.Memcpy(r.pinned, r.b[0], Direction::kToHost, r.side[0]);
      },
      Schedule::kEager);
  ExpectCaught("no wait between", [](Rig& r) {
    r.Issue(1, {r.Send(1, 0)});
    r.Issue(0, {r.Recv(0, 1)}, r.side[0]);
    if (!r.faulty) r.Order(r.side[0], nullptr);
    r.CopyKernel([](CopyTask&) {});
  });
  ExpectCaught(
      "wrote to pinned memory",
      [](Rig& r) {
        r.Memcpy(r.a[0], r.pinned, Direction::kToDevice);
        if (!r.faulty) r.cuda.SynchronizeGpu();
        r.pinned[3] = std::byte{1};
      },
      Schedule::kLazy);
  ExpectCaught("overtakes a group", [](Rig& r) {
    r.Issue(1, {r.Send(1, 0)});
    r.Start(0, {r.Recv(0, 1)});
    if (!r.faulty) r.Poll(r.comm[0]);
    r.Copy();
  });
  ExpectCaught("last call is in progress", [](Rig& r) {
    r.Start(0, {r.Send(0, 1)});
    if (!r.faulty) r.Poll(r.comm[0]);
    r.Issue(0, {r.Send(0, 2)});
  });
}

TEST(StandIn, CatchesAnEarlyFree) {
  ExpectCaught("was freed", [](Rig& r) {
    if (r.faulty) r.cuda.Free(r.a[0], nullptr);
    r.CopyKernel([](CopyTask&) {});
  });
  ExpectCaught("cuda", [](Rig& r) {  // A race or a stale address, by schedule.
    r.Copy(r.side[0]);
    if (!r.faulty) r.Order(r.side[0], nullptr);
    r.cuda.Free(r.a[0], nullptr);
  });
  ExpectCaught(
      "an enqueued copy uses",
      [](Rig& r) {
        r.Memcpy(r.a[0], r.pinned, Direction::kToDevice);
        if (!r.faulty) r.cuda.SynchronizeGpu();
        r.cuda.FreePinned(r.pinned);
      },
      Schedule::kLazy);
  ExpectCaught("not alive", [](Rig& r) {
    if (r.faulty) r.cuda.DestroyEvent(r.event);
    r.cuda.Record(r.event, nullptr).IgnoreError();
  });
  ExpectCaught("not alive", [](Rig& r) {
    r.nccl.Abort(r.comm[0]);
    if (!r.faulty) r.comm[0] = nullptr;
  });
  ExpectCaught("before finalizing is done", [](Rig& r) {
    EXPECT_OK(r.nccl.Finalize(r.comm[0]));
    if (!r.faulty) r.Poll(r.comm[0]);
    r.nccl.Destroy(std::exchange(r.comm[0], nullptr));
  });
}

TEST(StandIn, CatchesAnUnmatchedSend) {
  ExpectCaught("ncclSend of 0 bytes to rank 1 is unmatched", [](Rig& r) {
    r.Issue(0, {r.Send(0, 1, 0)});
    if (!r.faulty) r.Issue(1, {r.Recv(1, 0, 0)});
    EXPECT_OK(r.nccl.Finalize(r.comm[1]));
    r.Poll(r.comm[1]);
    r.nccl.Destroy(std::exchange(r.comm[1], nullptr));
  });
  ExpectCaught("rank 1 has aborted", [](Rig& r) {
    r.nccl.Abort(std::exchange(r.comm[r.faulty ? 1 : 2], nullptr));
    r.Issue(0, {r.Send(0, 1)});
  });
  ExpectCaught("deadlock; on GPU 0, rank 0's ncclSend", [](Rig& r) {
    for (int rank = 0; rank < Rig::kGpus; ++rank) {
      const Transfer send = r.Send(rank, (rank + 1) % Rig::kGpus);
      const Transfer recv = r.Recv(rank, (rank + 2) % Rig::kGpus);
      r.Issue(rank, r.faulty ? std::vector{send} : std::vector{send, recv});
      if (r.faulty) r.Issue(rank, {recv});
    }
  });
  ExpectCaught("deadlock", [](Rig& r) {
    r.Issue(0, r.faulty ? std::vector{r.Send(0, 0)}
                        : std::vector{r.Send(0, 0), r.Recv(0, 0)});
  });
  ExpectCaught("ncclRecv of 32 bytes", [](Rig& r) {
    r.Issue(0, {r.Send(0, 1)});
    r.Issue(1, {r.Recv(1, 0, r.faulty ? 32 : kBytes)});
  });
}

TEST(StandIn, CatchesCollectivesThatDiffer) {
  static constexpr Transfer kReduce = {Kind::kReduce, DType::kF32, 0, kBytes};
  ExpectCaught("meets rank 2's ncclAllReduce", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.kind = Kind::kAllReduce; });
  });
  ExpectCaught("of 32 bytes", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.bytes = 32; });
  });
  ExpectCaught("of i32", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.dtype = DType::kI32; });
  });
  ExpectCaught("to rank 1", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.peer = 1; });
  });
  ExpectCaught("no type in NCCL", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.dtype = DType::kI16; });
  });
  ExpectCaught("does not exist", [](Rig& r) {
    r.Collective(kReduce, [](Transfer& t) { t.peer = 3; });
  });
}

TEST(StandIn, CatchesBadMemory) {
  ExpectCaught("overruns", [](Rig& r) {
    r.CopyKernel([](CopyTask& task) { task.tail = 1; });
  });
  ExpectCaught("misaligned", [](Rig& r) {
    r.CopyKernel([](CopyTask& task) { task.src += 4, task.units = 1; });
  });
  ExpectCaught("pageable", [](Rig& r) {
    static std::byte pageable[kBytes];
    r.Memcpy(r.a[0], r.faulty ? pageable : r.pinned, Direction::kToDevice);
  });
  ExpectCaught("memory of GPU 1",
               [](Rig& r) { r.Issue(0, {r.Send(r.faulty ? 1 : 0, 1)}); });
  ExpectCaught("not current", [](Rig& r) { r.Copy(r.side[r.faulty ? 1 : 0]); });
  ExpectCaught("overlap", [](Rig& r) {
    r.Issue(1, {{.kind = Kind::kAllGather,
                 .bytes = 16,
                 .src = r.b[1] + (r.faulty ? 0 : 16),
                 .dst = r.b[1]}});
  });
  ExpectCaught("overlap", [](Rig& r) {
    r.Issue(0, {r.Recv(0, 1), r.faulty ? r.Recv(0, 2) : r.Send(0, 2)});
  });
}

TEST(StandIn, CatchesMisuseOfCommunicatorsAndCaptures) {
  ExpectCaught("races with another thread", [](Rig& r) {
    EXPECT_OK(r.nccl.GroupStart());
    EXPECT_OK(r.nccl.Post(r.Send(0, 1), r.comm[0], nullptr));
    std::thread([&] {
      r.nccl.IsReady(r.comm[r.faulty ? 0 : 1]).IgnoreError();
    }).join();
    EXPECT_OK(r.nccl.GroupEnd());
  });
  ExpectCaught("idle parent", [](Rig& r) {
    static Comm children[Rig::kGpus];
    if (r.faulty) r.Issue(0, {r.Send(0, 1)});
    r.Duplicate(children);
  });
  ExpectCaught("two communicators", [](Rig& r) {
    Comm children[Rig::kGpus];
    r.Duplicate(children);
    EXPECT_EQ(children[0], nullptr);  // Not before the parent is ready.
    for (Comm parent : r.comm) r.Poll(parent);
    r.Issue(0, {r.Send(0, 0, 0), r.Recv(0, 0, 0)});
    if (!r.faulty) r.Order(nullptr, r.side[0]);
    r.comm[0] = children[0];
    r.Issue(0, {r.Send(0, 0, 0), r.Recv(0, 0, 0)}, r.side[0]);
  });
  ExpectCaught("during a capture", [](Rig& r) {
    EXPECT_OK(r.cuda.BeginCapture(r.side[0]));
    r.Copy(r.side[0]);
    if (r.faulty) r.cuda.IsDone(r.event).IgnoreError();
    EXPECT_OK(r.cuda.EndCapture(r.side[0]).status());
  });
}

TEST(StandIn, LatchesAnErrorAndReportsLeaks) {
  Rig r({.gpus = Rig::kGpus});
  r.stand_in.FailCall(0, "ncclRecv");
  r.Issue(0, {r.Send(0, 1), r.Recv(0, 1)});
  EXPECT_EQ(r.stand_in.counters(0).unfinished, 0);
  for (int poll = 0; poll < 2; ++poll) {
    EXPECT_ERROR(r.nccl.IsReady(r.comm[0]).status(), kAborted, "ncclRecv");
  }
  constexpr auto kBroken = absl::StatusCode::kInternal;
  EXPECT_ERROR(r.stand_in.CheckNoLeaks(), kBroken, "a memory pool has leaked");
  r.cuda.DestroyPool(r.pool);
  r.cuda.DestroyEvent(r.event);
  for (Comm comm : r.comm) r.nccl.Abort(comm);
  EXPECT_ERROR(r.stand_in.CheckNoLeaks(), kBroken,
               "allocations have leaked: 7");
}

TEST(StandIn, DefersWorkAndPoisonsWhatIsNotReady) {
  Rig r({.gpus = Rig::kGpus, .schedule = Schedule::kLazy});
  std::memset(r.pinned, 7, kBytes);
  r.Memcpy(r.a[0], r.pinned, Direction::kToDevice);
  r.cuda.SynchronizeGpu();
  r.Memcpy(r.pinned, r.a[0], Direction::kToHost);
  EXPECT_EQ(r.pinned[0], std::byte{0xcd});
  r.cuda.SynchronizeGpu();
  EXPECT_EQ(r.pinned[0], std::byte{7});
  r.Memcpy(r.pinned, r.b[0], Direction::kToHost);
  r.cuda.SynchronizeGpu();
  EXPECT_EQ(r.pinned[0], std::byte{0xcd});
}

// In bf16, 256 + 1 + 1 is 256 from the left and 258 from the right.
TEST(StandIn, SumsInAnyOrderAndRoundsEachStep) {
  std::set<uint16_t> sums;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Rig r({.gpus = Rig::kGpus, .seed = seed});
    auto* value = reinterpret_cast<uint16_t*>(r.pinned);
    for (int rank = 0; rank < Rig::kGpus; ++rank) {
      r.On(rank);
      *value = rank == 0 ? 0x4380 : 0x3f80;
      r.Memcpy(r.a[rank], r.pinned, Direction::kToDevice);
      r.cuda.SynchronizeGpu();
    }
    r.Collective({Kind::kAllReduce, DType::kBF16, 0, kBytes}, nullptr);
    r.Memcpy(r.pinned, r.b[Rig::kGpus - 1], Direction::kToHost);
    r.cuda.SynchronizeGpu();
    sums.insert(*value);
  }
  EXPECT_EQ(sums, (std::set<uint16_t>{0x4380, 0x4381}));
}

TEST(StandInDeathTest, FaultsOnAHostReadOfDeviceMemory) {
  const Rig r({.gpus = Rig::kGpus});
  EXPECT_DEATH(std::exit(*reinterpret_cast<volatile char*>(r.a[0]) * 0), "");
}

}  // namespace
}  // namespace treecomm::internal::gpu
