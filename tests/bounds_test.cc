// What must not grow: the memory that a kept leaf holds, and the bytes and work
// of calls on many ranks or many views.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/backends/host/host_device.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm {
namespace {

using internal::IsOk;
using Operation =
    std::function<absl::StatusOr<Tree>(Communicator&, const Tree&)>;

// The pool may add up to as much again to each bound.
void ExpectBoundsOnKeptLeaves(const SimTraits& traits,
                              const Operation& operation) {
  std::vector<Tree> leaves;
  for (const int64_t count : {1, 1'000, 30'001, 100'000, 1'000'000}) {
    for (int i = 0; i < (count == 1'000 ? 400 : 3); ++i) {
      leaves.emplace_back(*Tensor::Zeros(DType::kF32, {count}));
    }
  }
  const Tree batch = Tree::List(leaves);
  EXPECT_TRUE(IsOk(Simulate(
      2,
      [&](Communicator& comm) -> absl::Status {
        for (const int index : {0, 3, 402, 404, 407, 410}) {
          Tensor kept;
          {
            TC_ASSIGN_OR_RETURN(const Tree result, operation(comm, batch));
            kept = *result.leaves()[index].get_if<Tensor>();
          }
          TC_RETURN_IF_ERROR(Barrier(comm));
          if (comm.rank() == 0) continue;
          const int64_t held = GetHostMemoryStats(comm.device())->bytes_in_use;
          const int64_t most = index == 0 ? 64 << 10 : 512 << 10;
          EXPECT_GE(held, kept.num_bytes());
          EXPECT_LE(held, std::max(most, kept.num_bytes()) + 2'048) << index;
        }
        return absl::OkStatus();
      },
      {.traits = traits})));
}

TEST(BoundsTest, AKeptLeafHoldsLittleElse) {
  const Operation operations[] = {[](Communicator& comm, const Tree& tree) {
                                    return Broadcast(comm, tree);
                                  },
                                  [](Communicator& comm, const Tree& tree) {
                                    return AllReduce(comm, tree);
                                  },
                                  [](Communicator& comm, const Tree& tree) {
                                    return AllGatherConcat(comm, tree);
                                  }};
  for (const Operation& operation : operations) {
    ExpectBoundsOnKeptLeaves(SimTraits(), operation);
    ExpectBoundsOnKeptLeaves(SimTraits::Nccl(), operation);
  }
}

TEST(BoundsTest, ASmallReductionOnManyRanksReceivesLittleAndKeepsRankOrder) {
  constexpr int kCount = 15'000;
  const auto term = [](int rank) {
    return 1.0F / static_cast<float>(rank + 1);
  };
  for (const int ranks : {23, 160}) {
    float sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += term(rank);
    EXPECT_TRUE(IsOk(Simulate(ranks, [&](Communicator& comm) -> absl::Status {
      const Tensor mine = Tensor::Of(std::vector(kCount, term(comm.rank())));
      TC_ASSIGN_OR_RETURN(const Tree total, AllReduce(comm, mine));
      EXPECT_EQ(*total.as<Tensor>()->ToVector<float>(),
                std::vector(kCount, sum));
      EXPECT_LE(comm.stats().bytes_received, 4 * mine.num_bytes());
      return absl::OkStatus();
    })));
  }
}

}  // namespace
}  // namespace treecomm
