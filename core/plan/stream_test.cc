#include "treecomm/core/plan/stream.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/plan/test_interpreter.h"

namespace treecomm::internal {
namespace {

using model::Random;
using Sizes = std::vector<int64_t>;

constexpr int kSeeds = 200;

Sizes RandomSizes(Random& random, int64_t largest) {
  Sizes sizes(random.Below(6));
  for (int64_t& size : sizes) {
    size = random.Between(0, random.Pick<int64_t>({3, 40, largest}));
    if (random.OneIn(2)) size = size / 8 * 8;
  }
  return sizes;
}

// Ranks whose tensors are lists of bytes, each list with a name.
class World {
 public:
  explicit World(const Topology& topology, bool uncut = false)
      : topology_(topology),
        plans_(topology.size),
        ranks_(topology.size),
        names_(topology.size),
        lower_bounds_(topology.size) {
    for (SymbolicRank& rank : ranks_) rank.uncut = uncut;
  }

  Topology TopologyOf(int rank) const {
    Topology topology = topology_;
    topology.rank = rank;
    return topology;
  }
  Plan& plan(int rank) { return plans_[rank]; }

  Pieces Have(int rank, int name, const Sizes& sizes) {
    std::vector<SymbolicTensor>& inputs = ranks_[rank].inputs;
    const Pieces pieces = Add(Space::kInput, sizes, inputs);
    for (size_t i = 0; i < pieces.size(); ++i) {
      for (int64_t j = 0; j < sizes[i]; ++j)
        inputs[pieces[i].tensor].Set(j, Symbol::Input(i, j, name));
    }
    return pieces;
  }

  Pieces Want(int rank, int name, const Sizes& sizes, bool has_it = false) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      names_[rank].emplace_back(name, i);
      if (!has_it) lower_bounds_[rank] += sizes[i];
    }
    return Add(Space::kOutput, sizes, ranks_[rank].outputs);
  }

  // Every rank gets what it wants and no byte more, in bounded staging.
  void RunAndCheck(int64_t most_rounds) {
    ASSERT_EQ(Interpret(plans_, topology_, ranks_), absl::OkStatus());
    for (int rank = 0; rank < topology_.size; ++rank) {
      SCOPED_TRACE(absl::StrCat("rank ", rank));
      const SymbolicRank& own = ranks_[rank];
      for (size_t i = 0; i < own.outputs.size(); ++i) {
        const auto [name, tensor] = names_[rank][i];
        for (int64_t j = 0; j < own.outputs[i].count(); ++j)
          ASSERT_TRUE(own.outputs[i].Get(j) == Symbol::Input(tensor, j, name));
      }
      ASSERT_EQ(own.received, lower_bounds_[rank]);
      ASSERT_LE(own.rounds, most_rounds);
      // Padding is not counted against the bound: an operand, and each rank's
      // part of an all-gather, may be rounded up.
      ASSERT_LE(own.staging,
                topology_.staging_bytes +
                    kPackAlignment * (own.staged_operands + topology_.size));
    }
  }

 private:
  static Pieces Add(Space space, const Sizes& sizes,
                    std::vector<SymbolicTensor>& tensors) {
    Pieces pieces;
    for (int64_t size : sizes) {
      pieces.push_back({space, static_cast<uint32_t>(tensors.size()),
                        Piece::kWhole, 0, size});
      tensors.emplace_back(1, Dims{size});
    }
    return pieces;
  }

  const Topology topology_;
  std::vector<Plan> plans_;
  std::vector<SymbolicRank> ranks_;
  // For each output, the name of its list and its place in that.
  std::vector<std::vector<std::pair<int, int>>> names_;
  std::vector<int64_t> lower_bounds_;
};

TEST(StreamTest, ABroadcastDeliversEachByteOnce) {
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    const Topology topology = RandomTopology(random, 1 + random.Below(4));
    const int root = random.Below(topology.size);
    const Sizes sizes = RandomSizes(random, 9000);
    const bool uncut = random.OneIn(2);
    World world(topology, uncut);
    int64_t bytes = 0;
    for (int rank = 0; rank < topology.size; ++rank) {
      const Pieces pieces = rank == root ? world.Have(rank, root, sizes)
                                         : world.Want(rank, root, sizes);
      bytes = TotalBytes(pieces);
      PlanBroadcast(pieces, root, RoundsFor(bytes, topology, uncut),
                    world.TopologyOf(rank), world.plan(rank));
    }
    world.RunAndCheck(CeilDiv(bytes, topology.staging_bytes));
  }
}

TEST(StreamTest, SendsAndReceivesPairUp) {
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    const Topology topology = RandomTopology(random, 2 + random.Below(4));
    const int ranks = topology.size;
    World world(topology);
    std::vector<Pieces> sent(static_cast<size_t>(ranks) * ranks);
    std::vector<Pieces> received(sent.size());
    std::vector<int64_t> load(ranks);
    for (int pair = 0; pair < ranks * ranks; ++pair) {
      if (pair / ranks == pair % ranks) continue;
      const Sizes sizes = RandomSizes(random, 3000);
      sent[pair] = world.Have(pair / ranks, pair, sizes);
      received[pair] = world.Want(pair % ranks, pair, sizes);
      load[pair / ranks] += TotalBytes(sent[pair]);
      load[pair % ranks] += TotalBytes(sent[pair]);
    }
    const RoundSpan rounds = RoundsFor(std::ranges::max(load), topology);
    for (int pair = 0; pair < ranks * ranks; ++pair) {
      const int from = pair / ranks;
      const int to = pair % ranks;
      PlanSend(sent[pair], to, rounds, world.TopologyOf(from),
               world.plan(from));
      PlanRecv(received[pair], from, rounds, world.TopologyOf(to),
               world.plan(to));
    }
    world.RunAndCheck(rounds.count);
  }
}

TEST(StreamTest, AnAllGatherDeliversEachByteOnce) {
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    const int ranks = seed % 20 == 0 ? 35 : 1 + random.Below(6);
    const Topology topology = RandomTopology(random, ranks);
    const bool equal = random.OneIn(2);
    const bool joins = random.OneIn(2);
    std::vector<Sizes> sizes(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      sizes[rank] = equal && rank > 0 ? sizes[0] : RandomSizes(random, 3000);
    const bool uncut = !joins && random.OneIn(2);
    World world(topology, uncut);
    RoundSpan rounds;
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<Pieces> pieces(ranks);
      for (int from = 0; from < ranks; ++from) {
        pieces[from] = from == rank ? world.Have(rank, from, sizes[from])
                                    : world.Want(rank, from, sizes[from]);
      }
      const Pieces joined =
          joins ? world.Want(rank, rank, sizes[rank], /*has_it=*/true)
                : Pieces();
      rounds = RoundsOfAllGather(pieces, topology,
                                 uncut ? InPlace::kLarge : InPlace::kNothing);
      if (PlanAllGather(pieces, joined, rounds, world.TopologyOf(rank),
                        world.plan(rank))) {
        continue;
      }
      for (size_t i = 0; i < joined.size(); ++i)
        world.plan(rank).moves.push_back({pieces[rank][i], joined[i]});
    }
    // Each group of 16 roots may end in a round that is not full.
    world.RunAndCheck(rounds.count + (rounds.count > 1 ? ranks / 16 : 0));
  }
}

TEST(StreamTest, SmallPiecesShareAMessageAndStayAligned) {
  const Topology topology = {
      .size = 2, .staging_bytes = 1 << 20, .traits = {.direct_bytes = 100}};
  World world(topology);
  Plan& plan = world.plan(0);
  PlanSend(world.Have(0, 0, {3, 100, 8, 2, 200, 32}), 1, {}, topology, plan);
  ASSERT_EQ(plan.rounds.size(), 1U);
  std::vector<Sizes> messages;
  for (const Message& message : plan.rounds[0].messages) {
    messages.emplace_back();
    for (const Piece& piece : plan.PiecesOf(message.src))
      messages.back().push_back(piece.bytes);
  }
  EXPECT_EQ(messages, (std::vector<Sizes>{{32, 8, 2, 3}, {100}, {200}}));
}

}  // namespace
}  // namespace treecomm::internal
