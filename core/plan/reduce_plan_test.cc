#include "treecomm/core/plan/reduce_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/plan/levels.h"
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
  policy.summation = random.Pick(
      {Summation::kDefault, Summation::kDefault, Summation::kAnyOrder,
       Summation::kDeterministic, Summation::kFastHalves});
  policy.uncut = random.OneIn(2);
  policy.weighted = random.OneIn(4);
  return {topology,
          {std::move(tensors), std::move(teams), topology.traits},
          policy};
}

int64_t OutSize(const ReduceTensor& tensor) {
  return DTypeSize(ReducedDType(tensor.dtype, tensor.op));
}

// Whether the options let the tensor be added in an order other than the
// ranks'.
bool IsFreeSum(const Case& c, const ReduceTensor& tensor) {
  return c.policy.summation != Summation::kDeterministic &&
         (c.layout.flat_bytes > kSmallReductionBytes ||
          c.policy.summation == Summation::kAnyOrder) &&
         (tensor.op == ReduceOp::kSum ||
          (tensor.op == ReduceOp::kMean && !c.policy.weighted));
}

bool BackendMaySum(const Case& c, const ReduceTensor& tensor) {
  return IsFreeSum(c, tensor) && c.topology.traits.summable_dtypes != 0 &&
         tensor.dtype != DType::kBool &&
         (!IsHalf(tensor.dtype) ||
          c.policy.summation == Summation::kFastHalves);
}

bool MayGoNodeByNode(const Case& c, const ReduceTensor& tensor) {
  return IsFreeSum(c, tensor) && IsHalf(tensor.dtype) && !c.policy.root &&
         c.topology.traits.reduces_by_levels && c.topology.size > 1 &&
         Levels(c.topology).count() > 1;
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
    rank.uncut = c.policy.uncut;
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
    const bool node_by_node = MayGoNodeByNode(c, tensor);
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
        ASSERT_TRUE(result.origin == expected.origin ||
                    (result.origin == Symbol::kBackendSum
                         ? BackendMaySum(c, tensor)
                         : node_by_node))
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
    const auto node_by_node = [&](const ReduceTensor& tensor) {
      return MayGoNodeByNode(c, tensor);
    };
    // Those have their own test of bytes and rounds.
    if (std::ranges::any_of(c.layout.tensors, node_by_node)) continue;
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
       TransportTraits{}}};
  for (const SymbolicRank& rank : Reduce(c))
    EXPECT_EQ(rank.received, 2 * (kRanks - 1) * kBytes / kRanks);
}

// The floats need the most scratch, and the counts the most staging.
TEST(ReducePlanTest, WideningSumsLeaveRoomForTheScratchOfOthers) {
  const Case c = {{.size = 8, .staging_bytes = 32 << 10},
                  {{{DType::kF32, ReduceOp::kSum, 20'000, 0},
                    {DType::kBool, ReduceOp::kSum, 20'000, 0}},
                   {Everyone(8)},
                   TransportTraits{}}};
  CheckStaging(c, Reduce(c));
}

Topology OnNodes(int nodes, int per_node, int64_t staging_bytes) {
  Topology topology = {.size = nodes * per_node,
                       .staging_bytes = staging_bytes,
                       .traits = {.direct_bytes = 4096,
                                  .has_all_gather = true,
                                  .reduces_by_levels = true}};
  for (int rank = 0; rank < topology.size; ++rank)
    topology.nodes.push_back(rank / per_node * per_node);
  return topology;
}

TEST(LevelsTest, GroupsAreNodesAndThenDivisorsOfTheirNumber) {
  const auto sizes = [](const Topology& topology) {
    const Levels levels(topology);
    std::vector<int> all;
    for (int level = 0; level < levels.count(); ++level)
      all.push_back(levels.size(level));
    return all;
  };
  EXPECT_EQ(sizes(OnNodes(128, 8, 0)), (std::vector{8, 16, 8}));
  EXPECT_EQ(sizes(OnNodes(38, 4, 0)), (std::vector{4, 2, 19}));
  EXPECT_EQ(sizes(OnNodes(1, 16, 0)), (std::vector{16}));
  EXPECT_EQ(sizes({.size = 24}), (std::vector{8, 3}));
  EXPECT_EQ(sizes({.size = 3, .nodes = {0, 0, 2}}), (std::vector{3}));
  const Levels dealt({.rank = 3, .size = 4, .nodes = {0, 1, 0, 1}});
  EXPECT_EQ(dealt.group(0), (std::vector{1, 3}));
  EXPECT_EQ(dealt.group(1), (std::vector{2, 3}));
}

TEST(ReducePlanTest, HalvesGoThroughThreeLevelsInSteps) {
  for (const bool uncut : {false, true}) {
    const Case c = {OnNodes(18, 2, 30'011),
                    {{{DType::kBF16, ReduceOp::kMean, 20'003, 0},
                      {DType::kF16, ReduceOp::kSum, 13'001, 0},
                      {DType::kBF16, ReduceOp::kMean, 5, 0},
                      {DType::kBF16, ReduceOp::kMean, 1001, 0}},
                     {Everyone(36)},
                     TransportTraits{.direct_bytes = 4096}},
                    {.uncut = uncut}};
    const std::vector<SymbolicRank> ranks = Reduce(c);
    CheckEachContributionIsFoldedOnce(c, ranks);
    CheckStaging(c, ranks);
  }
}

TEST(ReducePlanTest, OnlyANodesSumsAndTheResultCrossBetweenNodes) {
  constexpr int64_t kCount = 1 << 26;
  Topology topology = OnNodes(128, 8, 64 << 20);
  topology.rank = 77;
  const ReduceLayout layout({{DType::kBF16, ReduceOp::kMean, kCount, 0}},
                            {Everyone(1024)},
                            TransportTraits{.direct_bytes = 4096});
  const Plan plan = PlanReduction(layout, {.uncut = true}, topology);
  int64_t crossing = 0;
  for (const Round& round : plan.rounds) {
    EXPECT_LE(std::ssize(round.messages), 4 * (7 + 15 + 7));
    for (const Message& message : round.messages) {
      if (message.kind == Transfer::Kind::kSend && message.peer / 8 != 77 / 8)
        crossing += message.bytes;
    }
  }
  // An eighth of the elements, once in f32 and once in bf16.
  EXPECT_GT(crossing, kCount / 8 * 5);
  EXPECT_LE(crossing, kCount / 8 * 6);
}

TEST(ReducePlanTest, ASmallTreeKeepsRankOrderThroughTheLevels) {
  for (int seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    Case c = {OnNodes(seed % 2 == 0 ? 18 : 17, 4, 1 << 20),
              {{{DType::kF32, ReduceOp::kMean, random.Between(1, 300), 0},
                {DType::kBool, ReduceOp::kSum, random.Between(1, 30), 0},
                {DType::kBF16, ReduceOp::kSum, random.Between(1, 30), 1}},
               {Everyone(seed % 2 == 0 ? 72 : 68), {3, 40, 41}},
               TransportTraits{.direct_bytes = 4096}}};
    if (seed % 3 == 2) c.policy.root = 5 * seed;
    // The order of the ranks is then not that of the nodes.
    for (int rank = 0; seed > 2 && rank < c.topology.size; ++rank)
      c.topology.nodes[rank] = rank % (c.topology.size / 4);
    EXPECT_GE(PlanReduction(c.layout, c.policy, c.topology).rounds.size(), 4U);
    const std::vector<SymbolicRank> ranks = Reduce(c);
    CheckEachContributionIsFoldedOnce(c, ranks);
    CheckStaging(c, ranks);
  }
}

TEST(ReducePlanTest, ASmallTreesTrafficDoesNotGrowWithRanks) {
  for (const int nodes : {8, 128, 512}) {
    const ReduceLayout layout({{DType::kF32, ReduceOp::kSum, 16 << 10, 0}},
                              {Everyone(8 * nodes)},
                              TransportTraits{.direct_bytes = 4096});
    const Plan plan = PlanReduction(layout, {}, OnNodes(nodes, 8, 64 << 20));
    int64_t received = 0;
    int64_t receives = 0;
    for (const Round& round : plan.rounds) {
      for (const Message& message : round.messages) {
        if (message.kind != Transfer::Kind::kRecv) continue;
        received += message.bytes;
        ++receives;
      }
    }
    EXPECT_GT(received, 2 * layout.flat_bytes);
    EXPECT_LT(received, 5 * layout.flat_bytes);
    EXPECT_LE(receives, 80);
  }
}

TEST(ReducePlanTest, FootprintsCoverWhatVectorsReserve) {
  const ReduceLayout layout({{DType::kF32, ReduceOp::kSum, 1 << 20, 0}},
                            {Everyone(1000)}, {});
  EXPECT_GE(layout.Footprint(), 1000 * int64_t{sizeof(int)});
  Plan plan;
  plan.RoundAt(0).messages.reserve(1000);
  plan.pieces.reserve(1000);
  EXPECT_GE(plan.Footprint(), 1000 * int64_t{sizeof(Message) + sizeof(Piece)});
}

}  // namespace
}  // namespace treecomm::internal
