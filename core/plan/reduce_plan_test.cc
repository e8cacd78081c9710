#include "treecomm/core/plan/reduce_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/test_interpreter.h"

namespace treecomm::internal {
namespace {

using model::Random;

constexpr int kSeeds = 200;

struct Case {
  Topology topology;
  ReduceLayout layout;
  ReducePolicy policy = {};
};

std::vector<int> Everyone(int ranks) {
  std::vector<int> team(ranks);
  std::iota(team.begin(), team.end(), 0);
  return team;
}

Case RandomCase(Random& random) {
  const Topology topology = RandomTopology(random, 1 + random.Below(6));
  std::vector<std::vector<int>> teams = {Everyone(topology.size)};
  if (topology.size > 1 && random.OneIn(3)) {
    teams.push_back(random.Permutation(topology.size));
    teams[1].resize(random.Between(1, topology.size - 1));
    std::ranges::sort(teams[1]);
  }
  std::vector<ReduceTensor> tensors(random.Below(8));
  const int64_t largest = random.Pick<int64_t>({200, 5000, 70'000});
  for (ReduceTensor& tensor : tensors) {
    tensor.dtype =
        random.Pick({DType::kBool, DType::kI16, DType::kI32, DType::kBF16,
                     DType::kF32, DType::kF32, DType::kF64});
    tensor.op = random.Pick({ReduceOp::kSum, ReduceOp::kSum, ReduceOp::kMean,
                             ReduceOp::kMax, ReduceOp::kProd});
    tensor.count = random.Between(0, random.OneIn(2) ? 20 : largest) /
                   DTypeSize(tensor.dtype);
    tensor.team = random.Below(teams.size());
  }
  ReducePolicy policy;
  if (random.OneIn(3)) policy.root = random.Below(topology.size);
  policy.backend_dtypes =
      topology.traits.summable_dtypes & (1U << static_cast<int>(DType::kI32) |
                                         1U << static_cast<int>(DType::kF32));
  policy.weighted = random.OneIn(4);
  return {topology,
          {std::move(tensors), std::move(teams), topology.traits.direct_bytes},
          policy};
}

int64_t OutSize(const ReduceTensor& tensor) {
  return DTypeSize(ReducedDType(tensor.dtype, tensor.op));
}

bool BackendMaySum(const Case& c, const ReduceTensor& tensor) {
  return (c.policy.backend_dtypes >> static_cast<int>(tensor.dtype) & 1) != 0 &&
         (tensor.op == ReduceOp::kSum ||
          (tensor.op == ReduceOp::kMean && !c.policy.weighted));
}

// An input that a rank lacks may travel as padding, but spoils any fold that
// reads it. A result that a rank does not get has no bytes.
std::vector<SymbolicRank> Reduce(const Case& c) {
  std::vector<SymbolicRank> ranks(c.topology.size);
  std::vector<Plan> plans;
  for (Topology own = c.topology; own.rank < own.size; ++own.rank) {
    SymbolicRank& rank = ranks[own.rank];
    for (const ReduceTensor& tensor : c.layout.tensors) {
      const bool has =
          std::ranges::binary_search(c.layout.teams[tensor.team], own.rank);
      const bool gets = c.policy.root.value_or(own.rank) == own.rank;
      SymbolicTensor& input =
          rank.inputs.emplace_back(DTypeSize(tensor.dtype), Dims{tensor.count});
      for (int64_t i = 0; has && i < input.count(); ++i)
        input.Set(i, Symbol::Input(std::ssize(rank.outputs), i, own.rank));
      rank.outputs.emplace_back(OutSize(tensor), Dims{gets ? tensor.count : 0});
    }
    plans.push_back(PlanReduction(c.layout, c.policy, own));
  }
  EXPECT_EQ(Interpret(plans, c.topology, ranks), absl::OkStatus());
  return ranks;
}

void CheckEachContributionIsFoldedOnce(const Case& c,
                                       absl::Span<const SymbolicRank> ranks) {
  std::vector<Symbol> terms;
  for (int t = 0; t < std::ssize(c.layout.tensors); ++t) {
    const ReduceTensor& tensor = c.layout.tensors[t];
    for (int64_t i = 0; i < tensor.count; ++i) {
      terms.clear();
      for (int rank : c.layout.teams[tensor.team])
        terms.push_back(Symbol::Input(t, i, rank));
      Symbol expected = Symbol::Folded(tensor.op, terms);
      if (tensor.op == ReduceOp::kMean)
        expected.value /= static_cast<double>(terms.size());
      for (const SymbolicRank& rank : ranks) {
        if (rank.outputs[t].count() == 0) continue;
        const Symbol result = rank.outputs[t].Get(i);
        ASSERT_TRUE(Near(result.value, expected.value)) << t << ", " << i;
        ASSERT_TRUE(
            result.origin == expected.origin ||
            (result.origin == Symbol::kBackendSum && BackendMaySum(c, tensor)))
            << "not in rank order: " << t << ", " << i;
      }
    }
  }
}

// Each contribution travels to its reducer at most once, and each result once
// to each other rank. If all ranks contribute and get the result, no plan moves
// less.
void CheckBytesOfALargeTree(const Case& c,
                            absl::Span<const SymbolicRank> ranks) {
  const int64_t others = c.topology.size - 1;
  int64_t most = 0;
  for (size_t t = 0; t < c.layout.tensors.size(); ++t) {
    const ReduceTensor& tensor = c.layout.tensors[t];
    const SymbolicTensor& result = ranks[c.policy.root.value_or(0)].outputs[t];
    if (tensor.count == 0 || result.Get(0).origin == Symbol::kBackendSum)
      continue;
    const int64_t senders =
        std::min<int64_t>(others, std::ssize(c.layout.teams[tensor.team]));
    const int64_t receivers = c.policy.root ? 1 : others;
    most += tensor.count *
            (senders * DTypeSize(tensor.dtype) + receivers * OutSize(tensor));
  }
  int64_t received = 0;
  for (const SymbolicRank& rank : ranks) received += rank.received;
  if (c.policy.root || c.layout.teams.size() > 1) {
    EXPECT_LE(received, most);
  } else {
    EXPECT_EQ(received, most);
  }
}

void CheckStaging(const Case& c, absl::Span<const SymbolicRank> ranks) {
  for (const SymbolicRank& rank : ranks) {
    // Padding is not counted against the bound: an operand, and each rank's
    // contribution to a share, may be rounded up.
    EXPECT_LE(rank.staging,
              c.topology.staging_bytes +
                  kPackAlignment * (rank.staged_operands + c.topology.size));
  }
}

TEST(ReducePlanTest, RandomTreesKeepEveryPromise) {
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    const Case c = RandomCase(random);
    const std::vector<SymbolicRank> ranks = Reduce(c);
    CheckEachContributionIsFoldedOnce(c, ranks);
    CheckStaging(c, ranks);
    const bool large = c.layout.flat_bytes > kSmallReductionBytes;
    if (large) CheckBytesOfALargeTree(c, ranks);
    if (c.topology.staging_bytes < 64 << 20) continue;
    for (const SymbolicRank& rank : ranks)
      EXPECT_LE(rank.rounds, large ? 2 : 1);
  }
}

TEST(ReducePlanTest, RanksShareALargeTreeEvenly) {
  constexpr int kRanks = 5;
  constexpr int64_t kBytes = int64_t{100} * 1000;
  const Case c = {
      {.size = kRanks, .staging_bytes = 1 << 20},
      {std::vector<ReduceTensor>(100, {DType::kF32, ReduceOp::kSum, 250, 0}),
       {Everyone(kRanks)},
       64 << 10}};
  for (const SymbolicRank& rank : Reduce(c))
    EXPECT_EQ(rank.received, 2 * (kRanks - 1) * kBytes / kRanks);
}

// The floats need the most scratch, and the counts the most staging.
TEST(ReducePlanTest, WideningSumsLeaveRoomForTheScratchOfOthers) {
  const Case c = {{.size = 8, .staging_bytes = 32 << 10},
                  {{{DType::kF32, ReduceOp::kSum, 20'000, 0},
                    {DType::kBool, ReduceOp::kSum, 20'000, 0}},
                   {Everyone(8)},
                   64 << 10}};
  CheckStaging(c, Reduce(c));
}

TEST(ReducePlanTest, FootprintsCoverWhatVectorsReserve) {
  const ReduceLayout layout({{DType::kF32, ReduceOp::kSum, 1 << 20, 0}},
                            {Everyone(1000)}, 64 << 10);
  EXPECT_GE(layout.Footprint(), 1000 * int64_t{sizeof(int)});
  Plan plan;
  plan.RoundAt(0).messages.reserve(1000);
  plan.pieces.reserve(1000);
  EXPECT_GE(plan.Footprint(), 1000 * int64_t{sizeof(Message) + sizeof(Piece)});
}

}  // namespace
}  // namespace treecomm::internal
