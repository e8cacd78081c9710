// What calls allocate on the simulator, and what happens when they cannot.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

// The array and nothrow forms call these.
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  ++allocations;
  const size_t step = static_cast<size_t>(alignment);
  void* memory = std::aligned_alloc(step, (bytes / step + 1) * step);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  return operator new(bytes, std::align_val_t{alignof(std::max_align_t)});
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory,
                                       std::align_val_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t,
                                       std::align_val_t) noexcept {
  std::free(memory);
}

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

// This thread's allocations in one step, once caches and pools have filled.
int64_t AllocationsOf(Step step) {
  constexpr int kWarmUp = 4;
  constexpr int kMeasured = 4;
  int64_t before = 0;
  for (int i = 0; i < kWarmUp + kMeasured; ++i) {
    if (i == kWarmUp) before = allocations;
    EXPECT_EQ(step(), absl::OkStatus());
  }
  return (allocations - before) / kMeasured;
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
  });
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
