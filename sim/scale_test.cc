// What stays small on many ranks: the slots, and the messages of errors.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/base/config.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

using Code = absl::StatusCode;
using Ints = std::vector<int32_t>;

#if defined(ABSL_HAVE_THREAD_SANITIZER) || defined(ABSL_HAVE_ADDRESS_SANITIZER)
constexpr int kManyRanks = 128;
#else
constexpr int kManyRanks = 1024;
#endif

TEST(ScaleTest, ASlotHoldsItsShareOf64KiBAndNoMore) {
  for (int ranks : {8, 64, kManyRanks}) {
    const int64_t slot = std::max(128, 65536 / ranks);
    const auto fn = [&](Communicator& comm) -> absl::Status {
      const Tree metrics = Tree::Dict({{"n", Tensor::Scalar<int32_t>(1)}});
      TC_RETURN_IF_ERROR(AllReduce(comm, metrics).status());
      const Stats before = comm.stats();
      TC_ASSIGN_OR_RETURN(const Tree sum, AllReduce(comm, metrics));
      const Stats cost = comm.stats() - before;
      EXPECT_EQ(*sum["n"].as<Tensor>()->ToVector<int32_t>(), Ints{ranks});
      EXPECT_EQ(cost.rounds, 1);
      EXPECT_GT(cost.control_bytes, ranks);
      EXPECT_LE(cost.control_bytes, ranks * slot);

      // Ahead of its payload, the root's slot has a header of 32 bytes, and as
      // many for a known structure and a shape. The others have a header alone.
      const int64_t room = slot - 64;
      const auto broadcast = [&](int64_t bytes) {
        const Stats start = comm.stats();
        EXPECT_TRUE(IsOk(
            Broadcast(comm, *Tensor::Zeros(DType::kU8, {bytes})).status()));
        return comm.stats() - start;
      };
      broadcast(1);  // Makes the structure known.
      const Stats full = broadcast(room);
      EXPECT_EQ(full.rounds, 1);
      EXPECT_EQ(full.control_bytes - int64_t{32} * (ranks - 1) + room, slot);
      EXPECT_EQ(broadcast(room + 1).rounds, 2);
      return absl::OkStatus();
    };
    EXPECT_TRUE(IsOk(Simulate(ranks, fn)));
  }
}

// 24 lines of a hundred columns.
testing::AssertionResult FitsAScreen(const absl::Status& status) {
  int lines = 1, column = 0;
  for (char c : status.message()) {
    if (c == '\n' || ++column == 100) ++lines, column = 0;
  }
  return testing::AssertionResult(lines <= 24) << status;
}

TEST(ScaleTest, ErrorsFitAScreen) {
  absl::Status mismatch, layouts;
  const Mesh line({kManyRanks}, {});
  const auto fn = [&](Communicator& comm) {
    const int me = comm.rank();
    const absl::Status status =
        AllReduce(comm, Tensor::Of(Ints(me % 100))).status();
    if (me == 0) mismatch = status;
    const Layout rows(line, {Shard{me % 2}});
    const absl::Status moved =
        Reshard(comm, *Tensor::Zeros(DType::kF32, {1, 1}), rows, rows).status();
    if (me == 0) layouts = moved;
    // Half the ranks make a ring of sends, and the others wait for them.
    return me % 2 ? Barrier(comm) : Send(comm, 1, (me + 2) % comm.size());
  };
  const absl::Status deadlock = Simulate(kManyRanks, fn, {.seed = 1});
  EXPECT_TRUE(Reports(mismatch, Code::kFailedPrecondition, {"i32[1]", "more"}));
  EXPECT_TRUE(FitsAScreen(mismatch));
  EXPECT_TRUE(Reports(layouts, Code::kFailedPrecondition, {"Shard(1)"}));
  EXPECT_TRUE(FitsAScreen(layouts));
  EXPECT_TRUE(Reports(deadlock, Code::kDeadlineExceeded,
                      {absl::StrCat("cycle of ", kManyRanks / 2), "Barrier"}));
  EXPECT_TRUE(FitsAScreen(deadlock));
}

}  // namespace
}  // namespace treecomm::internal
