// The cost model's times, and the virtual time that follows from them.

#include "treecomm/sim/cost_model.h"

#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::internal {
namespace {

TEST(CostModelTest, FollowsLatencyAndBandwidth) {
  using absl::Microseconds;
  const CostModel model = {.gpus_per_node = 2,
                           .within_node = {Microseconds(1), 1e9},
                           .between_nodes = {Microseconds(10), 1e8},
                           .launch = Microseconds(100),
                           .per_message = Microseconds(2),
                           .memory_bytes_per_second = 1e10};
  const auto from_zero_to = [&](int first, int last) {
    return model.RoundTime(4, [&](int from, int to) {
      return from == 0 && to >= first && to <= last ? 1'000'000 : 0;
    });
  };
  EXPECT_EQ(from_zero_to(0, 0), absl::ZeroDuration());
  EXPECT_EQ(from_zero_to(1, 1), Microseconds(100 + 1 + 1'000));
  EXPECT_EQ(from_zero_to(2, 2), Microseconds(100 + 10 + 10'000));
  EXPECT_EQ(from_zero_to(1, 3), Microseconds(100 + 10 + 2 * 2 + 20'000));
  const Transfer sum = {.kind = Transfer::Kind::kAllReduce, .bytes = 1'000'000};
  EXPECT_EQ(model.BatchTime({0, 1, 2, 3}, 0, {sum}),
            Microseconds(100 + 2 * (2 * 1 + 10) + 7'500));
  EXPECT_EQ(model.BatchTime({0, 2}, 0, {sum}),
            Microseconds(100 + 2 * 10 + 10'000));
  EXPECT_EQ(model.KernelTime(1'000'000), Microseconds(100 + 100));
}

// The figures are worked out from the constants in NCCL's graph/tuning.cc.
TEST(CostModelTest, GivesTheLatenciesOfNcclsOwnModel) {
  const auto microseconds = [](Transfer::Kind kind, int ranks, int64_t bytes) {
    std::vector<int> group(ranks);
    std::iota(group.begin(), group.end(), 0);
    return absl::ToDoubleMicroseconds(CostModel::H100().BatchTime(
        group, 1, {{.kind = kind, .bytes = bytes}}));
  };
  using enum Transfer::Kind;
  EXPECT_NEAR(microseconds(kAllReduce, 2, 4), 6.6 + 2 * 0.6, 0.1);
  EXPECT_NEAR(microseconds(kAllReduce, 8, 4), 6.6 + 14 * 0.6, 0.1);
  EXPECT_NEAR(microseconds(kAllReduce, 1024, 4), 6.8 + 2 * (7 * 0.6 + 7 * 5),
              0.3);
  EXPECT_NEAR(microseconds(kBroadcast, 1024, 4), 6.6 + 2.7, 0.1);
  for (const Transfer::Kind kind : {kAllGather, kReduceScatter}) {
    EXPECT_NEAR(microseconds(kind, 1024, 1), 6.6 + 896 + 127 * 2.7, 0.1);
  }
  EXPECT_NEAR(microseconds(kAllReduce, 8, 481'000'000), 25 + 1750, 1);
}

TEST(CostModelTest, ChargesControlToTheHostAndNotToTheStream) {
  const Transfer slots = {.kind = Transfer::Kind::kAllGather, .bytes = 1000};
  CostModel model = CostModel::H100();
  EXPECT_NEAR(
      absl::ToDoubleMicroseconds(model.ControlTime({0, 8, 16}, 0, {slots})),
      2 * 3 + 2 * 50 + 1, 0.01);
  EXPECT_EQ(model.OnStream().ControlTime({0, 8, 16}, 0, {slots}),
            absl::ZeroDuration());
  model.host_within_node = {};
  EXPECT_EQ(model.ControlTime({0, 1}, 0, {slots}),
            model.BatchTime({0, 1}, 0, {slots}) + model.host_wait);
}

TEST(CostModelTest, DrivesVirtualTime) {
  SimReport report;
  SimOptions options = {.seed = 0, .report = &report};
  options.cost_model.within_node.bytes_per_second = 4e6;
  const auto fn = [](Communicator& comm) {
    return Broadcast(comm, Tensor::Of(std::vector<int32_t>(1'000'000)))
        .status();
  };
  EXPECT_TRUE(IsOk(Simulate(2, fn, options)));
  EXPECT_NEAR(absl::ToDoubleSeconds(report.modelled_time), 1, 0.03);
}

}  // namespace
}  // namespace treecomm::internal
