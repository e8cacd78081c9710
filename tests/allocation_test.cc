// What calls allocate on the simulator, and what happens when they cannot.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iostream>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/state.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/tests/heap.h"

namespace treecomm {
namespace {

using Step = absl::FunctionRef<absl::Status()>;

Tree Flat(int leaves, absl::FunctionRef<Tree(int)> leaf) {
  std::vector<std::pair<Key, Tree>> items;
  for (int i = 0; i < leaves; ++i) {
    items.emplace_back(absl::StrCat("a key too long to be inline ", i),
                       leaf(i));
  }
  return Tree::Dict(std::move(items));
}

Tensor Zeros(Shape shape) { return Tensor::Zeros(DType::kF32, shape).value(); }

// This thread's allocations in one step, once caches and pools have filled.
int64_t AllocationsOf(Step step) {
  constexpr int kWarmUp = 4;
  constexpr int kMeasured = 4;
  int64_t before = 0;
  for (int i = 0; i < kWarmUp + kMeasured; ++i) {
    if (i == kWarmUp) before = HeapAllocations();
    EXPECT_EQ(step(), absl::OkStatus());
  }
  return (HeapAllocations() - before) / kMeasured;
}

void OnTwoRanks(absl::FunctionRef<void(Communicator&)> body) {
  const auto run = [&](Communicator& comm) {
    body(comm);
    return absl::OkStatus();
  };
  EXPECT_EQ(Simulate(2, run, {.audit = false}), absl::OkStatus());
}

TEST(AllocationTest, TheCounterCounts) {
  EXPECT_GE(AllocationsOf([] { return Tree::List({1, 2}).status(); }), 1);
}

TEST(AllocationTest, SmallBroadcastAllocatesNothingPerLeaf) {
  OnTwoRanks([](Communicator& comm) {
    const auto count = [&](int leaves) {
      const Tree tree = Flat(comm.rank() == 0 ? leaves : 0, [](int i) {
        return i % 2 == 0 ? Tensor::Of<float>({1, 2, 3, 4})
                          : Tensor::Scalar<int64_t>(i);
      });
      return AllocationsOf([&] { return Broadcast(comm, tree).status(); });
    };
    const int64_t few = count(64);
    EXPECT_EQ(count(512), few) << "rank " << comm.rank();
  });
}

TEST(AllocationTest, AWeightAllocatesNothingPerRank) {
  const auto added_by_a_weight = [](int ranks) {
    int64_t added = 0;
    const auto run = [&](Communicator& comm) {
      const auto count = [&](std::optional<double> weight) {
        ReduceOptions options = {.op = ReduceOp::kMean};
        options.weight = weight;
        return AllocationsOf(
            [&] { return AllReduce(comm, Tree(0.5), options).status(); });
      };
      const int64_t plain = count(std::nullopt);
      const int64_t weighted = count(2.0 + comm.rank());
      if (comm.rank() == 0) added = weighted - plain;
      return absl::OkStatus();
    };
    EXPECT_EQ(Simulate(ranks, run, {.audit = false}), absl::OkStatus());
    return added;
  };
  EXPECT_EQ(added_by_a_weight(8), added_by_a_weight(2));
}

TEST(AllocationTest, MeanOfScalarsAllocatesNothingPerLeaf) {
  OnTwoRanks([](Communicator& comm) {
    for (const bool plain : {false, true}) {
      const auto count = [&](int leaves) {
        const Tree tree = Flat(leaves, [&](int i) {
          return plain ? Tree(0.5 * i) : Tree(Tensor::Scalar<float>(0.5F));
        });
        return AllocationsOf([&] {
          return AllReduce(comm, tree, {.op = ReduceOp::kMean}).status();
        });
      };
      const int64_t few = count(32);
      EXPECT_EQ(count(256), few) << "rank " << comm.rank() << ", " << plain;
    }
  });
}

TEST(AllocationTest, PreparedRunAllocatesNothing) {
  OnTwoRanks([](Communicator& comm) {
    const Tree tree = Flat(20, [](int i) {
      return Tensor::Of(std::vector<float>(i == 0 ? 50'000 : i));
    });
    const auto expect_none = [](absl::StatusOr<Prepared> prepared) {
      ASSERT_EQ(prepared.status(), absl::OkStatus());
      EXPECT_EQ(AllocationsOf([&] { return prepared->Run(); }), 0);
    };
    expect_none(PrepareBroadcast(comm, tree));
    expect_none(PrepareAllReduce(comm, tree, {.op = ReduceOp::kMax}));
    expect_none(PrepareAllGather(comm, tree));
    const Mesh pair({2});
    expect_none(PrepareReshard(comm, tree, Layout(pair, {Partial{}}),
                               Layout(pair, {Shard{0}})));
    const Tree rows = Zeros({3, 4});
    const SequenceSplit split = SequenceSplit::Balanced(6, 2);
    expect_none(PrepareUndispatch(comm, rows, split));
    expect_none(PrepareSeqToHeads(comm, rows, split));
  });
}

// Planning allocates for each distinct shape, so a call that does not has
// reused its plan.
TEST(AllocationTest, RepeatedMovesReuseTheirPlan) {
  OnTwoRanks([](Communicator& comm) {
    const Layouts rows = Layout(Mesh({2}), {Shard{0}});
    const Layouts columns = Layout(Mesh({2}), {Shard{1}});
    const SequenceSplit split = SequenceSplit::Balanced(4, 2);
    const auto counts = [&](int leaves) {
      const Tree part =
          Flat(leaves, [](int i) { return Zeros({2, 4, i + 1}); });
      const Tree whole =
          Flat(leaves, [](int i) { return Zeros({4, 4, i + 1}); });
      const auto reshard = [&](const Tree* global) {
        return Reshard(comm, part, rows, columns, {.global = global}).status();
      };
      const int64_t before = HeapAllocations();
      EXPECT_EQ(reshard(&whole), absl::OkStatus());
      EXPECT_GT(HeapAllocations() - before, leaves);
      return std::vector{
          AllocationsOf([&] { return reshard(&whole); }),
          AllocationsOf([&] { return reshard(nullptr); }),
          AllocationsOf([&] { return Distribute(comm, whole, rows).status(); }),
          AllocationsOf([&] { return Collect(comm, part, rows).status(); }),
          AllocationsOf([&] { return Dispatch(comm, whole).status(); }),
          AllocationsOf([&] { return Scatter(comm, whole).status(); }),
          AllocationsOf([&] { return Undispatch(comm, part, split).status(); }),
          AllocationsOf([&] { return SeqToHeads(comm, part, split).status(); }),
          AllocationsOf(
              [&] { return HeadsToSeq(comm, whole, split).status(); })};
    };
    const std::vector<int64_t> few = counts(20);
    const std::vector<int64_t> many = counts(400);
    for (size_t i = 0; i < few.size(); ++i) {
      // Reused buffers aside, a vector may grow by doubling.
      EXPECT_LE(many[i], few[i] + 10) << "call " << i;
    }
  });
}

constexpr int64_t kStaging = 16 << 10;

// `leaves` square matrices under each of the sources. Inputs and results are
// strided, so that everything that travels must be staged.
void ExpectWithinTheBound(Communicator& comm,
                          const std::vector<Layout>& sources, const Layout& dst,
                          int leaves, int64_t side) {
  const auto part = [&](const Layout& layout) {
    const std::optional<Box> box =
        layout.BoxOf({side, side}, comm.rank()).value();
    return Flat(leaves, [&](int) {
      if (!box.has_value()) return Zeros({0});
      return Zeros({box->shape[1], box->shape[0]}).Transpose(0, 1).value();
    });
  };
  std::vector<Tree> inputs;
  std::vector<Tree> outs;
  for (const Layout& src : sources) {
    inputs.push_back(part(src));
    outs.push_back(part(dst));
  }
  const Tree out = Tree::List(outs);
  int64_t result_bytes = 0;
  for (const Leaf& leaf : out.leaves()) {
    result_bytes += leaf.get_if<Tensor>()->num_bytes();
  }
  for (const Tree* into : {&out, static_cast<const Tree*>(nullptr)}) {
    comm.device().ReleaseUnusedMemory();
    ASSERT_EQ(Reshard(comm, Tree::List(inputs),
                      Layouts::List({sources.begin(), sources.end()}), dst,
                      {.out = into})
                  .status(),
              absl::OkStatus());
    // A large result is padded to 256 bytes.
    const int64_t results =
        into != nullptr ? 0 : result_bytes + 256 * (std::ssize(sources) + 1);
    EXPECT_LE(GetHostMemoryStats(comm.device()).value().peak_bytes_in_use,
              results + kStaging)
        << leaves << " of " << sources[0].ToString() << " to " << dst.ToString()
        << " on rank " << comm.rank();

    // It keeps the staging of all its plans at once.
    const absl::StatusOr<Prepared> prepared = PrepareReshard(
        comm, Tree::List(inputs),
        Layouts::List({sources.begin(), sources.end()}), dst, {.out = into});
    ASSERT_EQ(prepared.status(), absl::OkStatus());
    EXPECT_LE(GetHostMemoryStats(comm.device()).value().bytes_in_use,
              results + kStaging)
        << "prepared: " << leaves << " of " << sources[0].ToString() << " to "
        << dst.ToString() << " on rank " << comm.rank();
  }
}

// Rows in f32 on two nodes go to columns in bf16, on two more.
TEST(AllocationTest, ATransferStagesWithinTheBoundAndCrossesToANodeOnce) {
  for (const auto& [leaves, side] : {std::pair(1, 400), {900, 4}, {30, 52}}) {
    const auto run = [&, leaves = leaves,
                      side = side](Communicator& comm) -> absl::Status {
      const bool trains = comm.rank() < 4;
      Parts parts;
      for (int i = 0; i < leaves; ++i) {
        TC_ASSIGN_OR_RETURN(
            const Tensor own,
            trains ? Tensor::Zeros(DType::kF32, {side / 4, side})
                   : Tensor::Zeros(DType::kBF16, {side, side / 2}));
        parts.Add({i}, own,
                  trains ? Dims{comm.rank() * side / 4, 0}
                         : Dims{0, (comm.rank() - 4) / 2 * side / 2},
                  {side, side});
      }
      const Stats before = comm.stats();
      TC_RETURN_IF_ERROR(TransferParts(comm, trains ? parts : Parts(),
                                       trains ? Parts() : parts,
                                       {.cast = true}));
      const Stats used = comm.stats() - before;
      const int64_t half = int64_t{leaves} * side * side;
      EXPECT_EQ(used.bytes_sent, half / 2);
      EXPECT_EQ(used.bytes_received, trains ? 0 : half);
      EXPECT_LE(GetHostMemoryStats(comm.device()).value().peak_bytes_in_use,
                kStaging);
      return absl::OkStatus();
    };
    EXPECT_EQ(Simulate(8, run,
                       {.communicator = {.staging_bytes = kStaging},
                        .traits = {.ranks_per_node = 2}}),
              absl::OkStatus());
  }
}

TEST(AllocationTest, ReshardingStaysWithinTheStagingBound) {
  const Mesh square({2, 2});
  const std::vector<Layout> layouts = {
      {square, {Shard{0}, Shard{1}}},
      {square, {Shard{1}, Shard{1}}},
      {square, {Replicate{}, Replicate{}}},
      {square, {Partial{}, Partial{}}},
      {square, {Partial{ReduceOp::kMean}, Shard{0}}},
      {Mesh({1}, {2}), {Replicate{}}},
      {Mesh({3}, {3, 1, 0}), {Shard{0}}}};
  const auto run = [&](Communicator& comm) {
    for (const Layout& dst : layouts) {
      for (const Layout& src : layouts) {
        ExpectWithinTheBound(comm, {src}, dst, 1, 131);
        ExpectWithinTheBound(comm, {src}, dst, 700, 3);
      }
      ExpectWithinTheBound(comm, layouts, dst, 30, 19);
    }
    return absl::OkStatus();
  };
  for (const bool has_all_gather : {false, true}) {
    EXPECT_EQ(Simulate(4, run,
                       {.communicator = {.staging_bytes = kStaging},
                        .traits = {.has_all_gather = has_all_gather}}),
              absl::OkStatus());
  }
}

// With little staging, a plan has thousands of rounds, and takes far more
// memory than its one tensor and two ranks would suggest.
TEST(AllocationTest, TheCacheCountsAllThatAReductionLeavesInIt) {
  const Tree tree = Zeros({2'000'000});
  int64_t kept = 0;
  std::atomic<int64_t> counted = 0;
  const auto run = [&](Communicator& comm) -> absl::Status {
    TC_RETURN_IF_ERROR(AllReduce(comm, tree, {.op = ReduceOp::kMax}).status());
    auto& cache = internal::CommunicatorAccess::state(comm)->cache;
    counted += cache.bytes();
    TC_RETURN_IF_ERROR(Barrier(comm));
    if (comm.rank() == 0) kept = LiveHeapBytes();
    TC_RETURN_IF_ERROR(Barrier(comm));
    cache = {0, 0};
    TC_RETURN_IF_ERROR(Barrier(comm));
    if (comm.rank() == 0) kept -= LiveHeapBytes();
    return Barrier(comm);
  };
  ASSERT_EQ(Simulate(2, run, {.communicator = {.staging_bytes = 4096}}),
            absl::OkStatus());
  EXPECT_GT(kept, 1 << 20);
  // The allocator rounds each of the plan's many small vectors up.
  EXPECT_LE(kept, counted * 5 / 4);
}

// No other call has its keys, nor all of its shapes.
absl::Status MakeNewCall(Communicator& comm, int64_t call) {
  const Tree tree = Tree::Dict(
      {{absl::StrCat("key ", 1'000'000 + call), Zeros({2, 2 + call % 7})},
       {"empty", Zeros({2, 2, 0, call})}});
  const Mesh mesh({2}, call % 3 == 0 ? std::vector{1, 0} : std::vector{0, 1});
  const Layout rows(mesh, {Shard{0}});
  const Layout columns(mesh, {Shard{1}});
  const SequenceSplit split = SequenceSplit::Balanced(4, 2);
  const int peer = 1 - comm.rank();
  switch (call % 16) {
    case 0:
      return Broadcast(comm, tree).status();
    case 1:
      return AllReduce(comm, tree).status();
    case 2:
      return AllGather(comm, tree).status();
    case 3:
      return AllGatherConcat(comm, tree).status();
    case 4:
      return AllToAll(comm, {tree, tree}).status();
    case 5:
      return SendRecv(comm, tree, peer, peer).status();
    case 6:
      return Dispatch(comm, tree).status();
    case 7:
      return Scatter(comm, tree).status();
    case 8:
      return Undispatch(comm, tree, split).status();
    case 9:
      return SeqToHeads(comm, tree, split, {.groups = 1}).status();
    case 10:
      return Reshard(comm, tree, rows, columns).status();
    case 11:
      return Reshard(comm, tree, Layout(mesh, {Partial{}}), rows,
                     {.global = &tree})
          .status();
    case 12:
      return Distribute(comm, tree, columns).status();
    case 13:
      return Split(comm, call).status();
    case 14: {
      TC_ASSIGN_OR_RETURN(Prepared sync,
                          PrepareReshard(comm, tree, rows, columns));
      return sync.Run();
    }
    default:
      const Tree odd = Tree::Dict({{comm.rank(), tree}});
      return absl::IsFailedPrecondition(AllReduce(comm, odd).status())
                 ? absl::OkStatus()
                 : absl::InternalError("expected a mismatch");
  }
}

TEST(AllocationTest, MemoryStaysFlatOverEverNewTrees) {
  constexpr int64_t kCalls = 100'000;
  constexpr int64_t kFifth = kCalls / 5;
  int64_t peaks[5] = {};
  const auto run = [&](Communicator& comm) -> absl::Status {
    for (int64_t call = 0; call < kCalls; ++call) {
      TC_RETURN_IF_ERROR(MakeNewCall(comm, call));
      if (comm.rank() != 0) continue;
      const HostMemoryStats device = GetHostMemoryStats(comm.device()).value();
      int64_t& peak = peaks[call / kFifth];
      peak = std::max(
          peak, LiveHeapBytes() + device.bytes_in_use + device.idle_bytes);
    }
    return absl::OkStatus();
  };
  const int64_t before = LiveHeapBytes();
  ASSERT_EQ(Simulate(2, run, {.audit = false}), absl::OkStatus());
  std::cout << "Peak bytes in each fifth: " << absl::StrJoin(peaks, ", ")
            << "\n";
  EXPECT_GT(peaks[0], before + 10'000);
  // Less than half a byte for each call in between.
  EXPECT_LT(peaks[4] - peaks[0], 2 * kFifth);
}

TEST(AllocationTest, RunningOutAfterTheAgreementCloses) {
  const auto run = [](Communicator& comm) {
    const Tree tree = Tensor::Of(std::vector<float>(100'000));
    const absl::Status status = AllGather(comm, tree).status();
    EXPECT_TRUE(absl::IsAborted(status)) << status;
    EXPECT_FALSE(comm.status().ok());
    EXPECT_FALSE(Barrier(comm).ok());
    return absl::OkStatus();
  };
  EXPECT_EQ(
      Simulate(2, run,
               {.faults = {{.kind = Fault::Kind::kFailAllocation, .rank = 1}}}),
      absl::OkStatus());
}

}  // namespace
}  // namespace treecomm
