#include "treecomm/core/plan/box_plan.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/core/plan/test_interpreter.h"

namespace treecomm::internal {
namespace {

using model::Random;

constexpr int kSeeds = 600;

// How a tensor is spread before, or after. What a rank holds is worked out from
// the public Layout and SequenceSplit.
struct Side {
  // The row-major index in the whole tensor of each element of a rank's part.
  std::vector<int64_t> Elements(Shape shape, int rank, Dims& local) const {
    const std::optional<Box> box = layout.BoxOf(shape, rank).value();
    local = shape.empty() ? Dims() : Dims{0};
    if (!box) return {};
    local.clear();
    std::vector<int64_t> elements = {0};
    for (int d = 0; d < std::ssize(shape); ++d) {
      std::vector<Interval> ranges = {{box->offset[d], box->shape[d]}};
      if (split && d == split->dim())
        ranges.assign(split->RangesOf(rank).begin(),
                      split->RangesOf(rank).end());
      local.push_back(0);
      for (const Interval range : ranges) local.back() += range.size;
      std::vector<int64_t> longer;
      for (int64_t element : elements) {
        for (const Interval range : ranges) {
          for (int64_t i = 0; i < range.size; ++i)
            longer.push_back(element * shape[d] + range.start + i);
        }
      }
      elements = std::move(longer);
    }
    return elements;
  }

  Sharding ShardingOf(Shape shape) const {
    return split ? Sharding::Of(*split, layout.mesh(), shape, split->dim())
                 : Sharding::Of(layout, shape).value();
  }

  Layout layout;
  std::optional<SequenceSplit> split = {};
};

// The Partials of one side: those that the other keeps as they are, which split
// the tensor into independent terms, and the rest.
struct Partials {
  Partials(const Layout& own, const Layout& other) : mesh(own.mesh()) {
    for (int m = 0; m < mesh.ndim(); ++m) {
      const auto* partial = std::get_if<Partial>(&own.placements()[m]);
      if (partial == nullptr || mesh.shape()[m] == 1) continue;
      all.push_back(m);
      if (mesh == other.mesh() &&
          own.placements()[m] == other.placements()[m]) {
        kept.push_back(m);
        continue;
      }
      changed.push_back(m);
      op = partial->op;
      if (op == ReduceOp::kMean)
        divisor *= static_cast<double>(mesh.shape()[m]);
    }
    group = AllOffsets(mesh, changed);
  }

  int Offset(absl::Span<const int> dims, int rank) const {
    return OffsetAlong(mesh, dims, mesh.IndexOf(rank).value_or(0));
  }

  Mesh mesh;
  std::vector<int> all;
  std::vector<int> kept;
  std::vector<int> changed;
  std::vector<int> group;  // Offsets along `changed`.
  ReduceOp op = ReduceOp::kSum;
  double divisor = 1;
};

struct Task {
  DType dtype;
  Dims shape;
  Side src;
  Side dst;
  Summation summation = Summation::kDefault;
};

Mesh RandomMesh(Random& random, int ranks) {
  Dims shape;
  int size = 1;
  for (int dims = 1 + random.Below(3); dims > 0; --dims) {
    const int most = ranks / size;
    shape.push_back(dims == 1 && random.OneIn(2) ? most
                                                 : random.Between(1, most));
    size *= static_cast<int>(shape.back());
  }
  if (random.OneIn(2)) return Mesh(shape);
  std::vector<int> members = random.Permutation(ranks);
  members.resize(size);
  return Mesh(shape, std::move(members));
}

Side RandomSide(Random& random, const Mesh& mesh, Shape shape, bool partials) {
  const bool sums = random.OneIn(2);
  std::vector<Placement> placements(mesh.ndim());
  for (Placement& placement : placements) {
    if (partials && random.OneIn(2)) {
      placement = Partial{sums ? random.Pick({ReduceOp::kSum, ReduceOp::kMean})
                               : ReduceOp::kMax};
    } else if (!shape.empty() && !random.OneIn(3)) {
      const int dim = random.Below(shape.size());
      placement =
          Shard{dim, random.Pick({ShardRule::kChunk, ShardRule::kBalanced})};
    }
  }
  Side side = {Layout(mesh, placements)};
  const auto* shard = std::get_if<Shard>(&placements[0]);
  if (shard != nullptr && mesh == Mesh({mesh.size()}) && random.OneIn(2)) {
    side.split =
        SequenceSplit::Zigzag(shape[shard->dim], mesh.size(), shard->dim);
  }
  return side;
}

std::vector<Task> RandomTasks(Random& random, int ranks) {
  std::vector<Task> tasks;
  const bool partials = random.OneIn(2);
  for (int count = 1 + random.Below(4); count > 0; --count) {
    if (!tasks.empty() && random.OneIn(3)) {
      tasks.push_back(Task(tasks.back()));
      continue;
    }
    const DType dtype = random.Pick({DType::kBF16, DType::kF32, DType::kF64});
    Dims shape(random.Below(4));
    for (size_t d = 0; d < shape.size(); ++d)
      shape[d] = random.Between(0, d < 2 && !random.OneIn(3) ? 40 : 4);
    const Mesh from = RandomMesh(random, ranks);
    const Mesh to = random.OneIn(3) ? RandomMesh(random, ranks) : from;
    tasks.push_back(
        {dtype, shape, RandomSide(random, from, shape, partials),
         RandomSide(random, to, shape, partials),
         random.Pick({Summation::kDefault, Summation::kDeterministic,
                      Summation::kFastHalves, Summation::kAnyOrder})});
  }
  return tasks;
}

// Plans and runs some tasks on all ranks.
class Resharding {
 public:
  Resharding(std::vector<Task> tasks, const Topology& topology,
             bool uncut = false)
      : tasks_(std::move(tasks)), topology_(topology), ranks_(topology.size) {
    std::deque<Sharding> shardings;
    std::vector<BoxTask> box_tasks;
    for (const Task& task : tasks_) {
      box_tasks.push_back(
          {task.dtype, &shardings.emplace_back(task.src.ShardingOf(task.shape)),
           &shardings.emplace_back(task.dst.ShardingOf(task.shape)),
           task.summation});
    }
    std::vector<Plan> phases[3];
    for (Topology own = topology; own.rank < own.size; ++own.rank) {
      ranks_[own.rank].uncut = uncut;
      BoxPlan plan = PlanBoxes(box_tasks, own, uncut);
      for (size_t t = 0; t < tasks_.size(); ++t) {
        AddTensors(tasks_[t], own.rank);
        EXPECT_EQ(plan.results[t].shape, ranks_[own.rank].outputs[t].shape);
      }
      phases[0].push_back(std::move(plan.fill));
      phases[1].push_back(std::move(plan.exchange));
      phases[2].push_back(std::move(plan.scale));
    }
    for (const std::vector<Plan>& plans : phases)
      EXPECT_EQ(Interpret(plans, topology, ranks_), absl::OkStatus());
  }

  const std::vector<SymbolicRank>& ranks() const { return ranks_; }

  void Check() const {
    std::vector<int64_t> least(topology_.size);
    std::vector<int64_t> most(topology_.size);
    for (int t = 0; t < std::ssize(tasks_); ++t) {
      SCOPED_TRACE(absl::StrCat(ShapeToString(tasks_[t].shape), " from ",
                                tasks_[t].src.layout.ToString(), " to ",
                                tasks_[t].dst.layout.ToString()));
      CheckValues(t);
      AddBoundsOnBytes(t, least, most);
    }
    for (int rank = 0; rank < topology_.size; ++rank) {
      SCOPED_TRACE(absl::StrCat("rank ", rank));
      EXPECT_GE(ranks_[rank].received, least[rank]);
      EXPECT_LE(ranks_[rank].received, most[rank]);
      EXPECT_LE(ranks_[rank].staging, topology_.staging_bytes);
    }
  }

 private:
  // Ranks hold the same terms unless they differ along a Partial.
  void AddTensors(const Task& task, int rank) {
    SymbolicRank& own = ranks_[rank];
    const Partials src(task.src.layout, task.dst.layout);
    const int term = src.Offset(src.all, rank);
    Dims shape;
    const auto held = task.src.Elements(task.shape, rank, shape);
    SymbolicTensor& input =
        own.inputs.emplace_back(DTypeSize(task.dtype), shape);
    for (int64_t i = 0; i < std::ssize(held); ++i)
      input.Set(i, Symbol::Input(std::ssize(own.outputs), held[i], term));
    task.dst.Elements(task.shape, rank, shape);
    own.outputs.emplace_back(DTypeSize(task.dtype), shape);
  }

  // Each element of a result is the source's terms folded in the order of their
  // mesh, or an identity. Combined as the destination says, they give the
  // source's value.
  void CheckValues(int t) const {
    const Task& task = tasks_[t];
    const Partials src(task.src.layout, task.dst.layout);
    const Partials dst(task.dst.layout, task.src.layout);
    const bool backend_may_sum = topology_.traits.summable_dtypes != 0 &&
                                 task.summation != Summation::kDeterministic &&
                                 (task.dtype != DType::kBF16 ||
                                  task.summation == Summation::kFastHalves);
    std::vector<Symbol> terms;
    for (int rank : dst.mesh.ranks()) {
      const int first =
          dst.mesh.IndexOf(rank).value_or(0) - dst.Offset(dst.changed, rank);
      const int kept = dst.Offset(dst.kept, rank);
      Dims shape;
      const auto needed = task.dst.Elements(task.shape, rank, shape);
      for (int64_t i = 0; i < std::ssize(needed); ++i) {
        terms.clear();
        for (int offset : src.group)
          terms.push_back(Symbol::Input(t, needed[i], kept + offset));
        const Symbol expected = Symbol::Folded(src.op, terms);
        const uint64_t origin = ranks_[rank].outputs[t].Get(i).origin;
        ASSERT_TRUE(origin == expected.origin ||
                    (origin == Symbol::kIdentity && dst.group.size() > 1) ||
                    (origin == Symbol::kBackendSum && backend_may_sum))
            << "rank " << rank << ", element " << i;
        terms.clear();
        for (int offset : dst.group) {
          terms.push_back(
              ranks_[dst.mesh.ranks()[first + offset]].outputs[t].Get(i));
        }
        ASSERT_TRUE(Near(Symbol::Folded(dst.op, terms).value / dst.divisor,
                         expected.value / src.divisor))
            << "rank " << rank << ", element " << i;
      }
    }
  }

  // Without a reduction, a rank receives exactly what it needs and lacks. With
  // one, at most what an even reduce-scatter and then a move would bring it.
  void AddBoundsOnBytes(int t, std::vector<int64_t>& least,
                        std::vector<int64_t>& most) const {
    const Task& task = tasks_[t];
    const int64_t size = DTypeSize(task.dtype);
    const int64_t group =
        std::ssize(Partials(task.src.layout, task.dst.layout).group);
    int64_t largest = 0;
    for (const SymbolicRank& rank : ranks_)
      largest = std::max(largest, rank.inputs[t].count());
    for (int rank = 0; rank < topology_.size; ++rank) {
      Dims shape;
      const auto held = task.src.Elements(task.shape, rank, shape);
      const auto needed = task.dst.Elements(task.shape, rank, shape);
      if (group > 1) {
        most[rank] +=
            ((group - 1) * CeilDiv(largest, group) + std::ssize(needed)) * size;
        continue;
      }
      for (int64_t i = 0; i < std::ssize(needed); ++i) {
        if (std::ranges::binary_search(held, needed[i]) ||
            ranks_[rank].outputs[t].Get(i).origin == Symbol::kIdentity) {
          continue;
        }
        least[rank] += size;
        most[rank] += size;
      }
    }
  }

  const std::vector<Task> tasks_;
  const Topology topology_;
  std::vector<SymbolicRank> ranks_;
};

TEST(BoxPlanTest, RandomLayoutsKeepEveryPromise) {
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Random random(seed);
    const Topology topology =
        RandomTopology(random, random.Pick({1, 2, 3, 4, 4, 6, 8, 8}));
    const bool uncut = random.OneIn(2);
    const Resharding resharding(RandomTasks(random, topology.size), topology,
                                uncut);
    resharding.Check();
    if (topology.staging_bytes < 64 << 20) continue;
    for (const SymbolicRank& rank : resharding.ranks())
      EXPECT_LE(rank.rounds, 2);
  }
}

TEST(BoxPlanTest, ALargeReduceScatterGoesToABackendThatCanSum) {
  const Mesh line({4});
  const Task task = {DType::kF32,
                     {40, 500},
                     {Layout(line, {Partial{}})},
                     {Layout(line, {Shard{1}})}};
  for (const uint32_t summable : {0U, ~0U}) {
    const Resharding resharding(
        {task}, {.size = 4,
                 .staging_bytes = 30'011,
                 .traits = {.direct_bytes = 256, .summable_dtypes = summable}});
    resharding.Check();
    // Otherwise each rank gets the three other terms of its quarter.
    for (const SymbolicRank& rank : resharding.ranks())
      EXPECT_EQ(rank.received, summable != 0 ? 0 : 3 * 40 * 125 * 4);
  }
}

Topology LikeNccl(int ranks, int64_t staging_bytes, int64_t direct_bytes) {
  return {.size = ranks,
          .staging_bytes = staging_bytes,
          .traits = {.direct_bytes = direct_bytes,
                     .summable_dtypes = ~0U,
                     .has_all_gather = true,
                     .has_reduce_scatter = true,
                     .wants_few_transfers = true}};
}

TEST(BoxPlanTest, ContiguousRowsAreOneTransferIfTheyAreInRankOrder) {
  for (const bool in_order : {true, false}) {
    const Mesh line = in_order ? Mesh({4}) : Mesh({4}, {1, 0, 2, 3});
    const Side rows = {Layout(line, {Shard{0}})};
    for (const Task& task :
         {Task{DType::kF32, {40, 500}, {Layout(line, {Partial{}})}, rows},
          Task{DType::kF32, {40, 500}, rows, {Layout::Replicated(line)}}}) {
      const Resharding resharding({task}, LikeNccl(4, 4096, 256), true);
      resharding.Check();
      for (const SymbolicRank& rank : resharding.ranks()) {
        EXPECT_EQ(rank.messages, in_order ? 1 : 4);
        EXPECT_EQ(rank.staging, 0);
      }
    }
  }
}

TEST(BoxPlanTest, InAnyOrderSmallSumsShareOneTransfer) {
  const Mesh line({4});
  for (const Placement& dst : {Placement(Shard{1}), Placement(Replicate{})}) {
    const Task task = {DType::kF32,
                       {3, 7},
                       {Layout(line, {Partial{ReduceOp::kMean}})},
                       {Layout(line, {dst})},
                       Summation::kAnyOrder};
    const Resharding resharding({task, task, task}, LikeNccl(4, 1 << 20, 1024));
    resharding.Check();
    for (const SymbolicRank& rank : resharding.ranks())
      EXPECT_EQ(rank.messages, 1);
  }
}

TEST(BoxPlanTest, CutsKeepToSixteenBytes) {
  const Mesh line({3});
  const Layout copies = Layout::Replicated(line);
  for (const Layout& from :
       {Layout(line, {Partial{}}), Layout(line, {Shard{0}})}) {
    const Sharding src = Sharding::Of(from, {1001, 1001}).value();
    const Sharding dst = Sharding::Of(copies, {1001, 1001}).value();
    const Plan plan =
        PlanBoxes({{DType::kBF16, &src, &dst}}, LikeNccl(3, 300'007, 256))
            .exchange;
    EXPECT_GT(plan.rounds.size(), 8U);
    for (const Piece& piece : plan.pieces) EXPECT_EQ(piece.offset % 16, 0);
  }
}

}  // namespace
}  // namespace treecomm::internal
