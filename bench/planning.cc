// The time that one rank takes to plan a reshard, as the ranks grow.
//
//   tools/bazel run //bench:planning
//
// A tree of 1,000 matrices of declared shapes goes from Shard(0) to Shard(1).
// A rank then has a piece of each for every other rank, so eight times the
// ranks are eight times the work. The two rank counts take turns, and `growth`
// is the ratio of their medians.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/core/layout/sharding.h"
#include "treecomm/core/plan/box_plan.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::internal {
namespace {

constexpr int kLeaves = 1000;
constexpr int kFewRanks = 128;
constexpr int kManyRanks = 1024;
constexpr double kTargetGrowth = 12;

// `shapes` distinct ones in turn. Every rank gets rows and columns of each.
absl::StatusOr<Tree> GlobalTree(int shapes) {
  std::vector<Tree> items;
  for (int i = 0; i < kLeaves; ++i) {
    const int64_t shape = i % shapes;
    TC_ASSIGN_OR_RETURN(
        Tensor spec,
        Tensor::Spec(DType::kBF16, {kManyRanks * (1 + shape % 32),
                                    kManyRanks * (1 + shape / 32)}));
    items.emplace_back(std::move(spec));
  }
  return Tree::List(std::move(items));
}

// All that a call does between the declared shapes and its plan.
absl::StatusOr<BoxPlan> PlanRowsToColumns(const Tree& global, int ranks) {
  const Mesh line({ranks});
  TC_ASSIGN_OR_RETURN(const Assignment assignment,
                      Assignment::Of(global, Layout(line, {Shard{0}}),
                                     Layout(line, {Shard{1}}), ranks));
  ShardingPool pool;
  std::vector<BoxTask> tasks;
  for (int i = 0; i < kLeaves; ++i) {
    const Tensor& spec = *global.leaves()[i].get_if<Tensor>();
    const Assignment::Ends& ends = assignment.leaves[i].value();
    TC_ASSIGN_OR_RETURN(const Sharding* src, pool.Get(ends.src, spec.shape()));
    TC_ASSIGN_OR_RETURN(const Sharding* dst, pool.Get(ends.dst, spec.shape()));
    tasks.push_back({spec.dtype(), src, dst});
  }
  return PlanBoxes(tasks,
                   {.rank = ranks / 3,
                    .size = ranks,
                    .staging_bytes = CommunicatorOptions().staging_bytes});
}

// A plan must receive the rank's columns, less the block that it holds.
absl::Status CheckPlan(const BoxPlan& plan, const Tree& global, int ranks) {
  int64_t lacked = 0;
  for (const Leaf& leaf : global.leaves()) {
    lacked += leaf.get_if<Tensor>()->num_bytes() / ranks / ranks * (ranks - 1);
  }
  int64_t received = 0;
  for (const Round& round : plan.exchange.rounds) {
    for (const Message& message : round.messages) {
      for (const Piece& piece : plan.exchange.PiecesOf(message.dst)) {
        if (piece.space == Space::kOutput) received += piece.bytes;
      }
    }
  }
  if (received == lacked) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the plan for ", ranks,
                                          " ranks receives ", received,
                                          " bytes, and not ", lacked));
}

absl::StatusOr<double> SecondsToPlan(const Tree& global, int ranks) {
  const auto start = std::chrono::steady_clock::now();
  TC_ASSIGN_OR_RETURN(const BoxPlan plan, PlanRowsToColumns(global, ranks));
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  TC_RETURN_IF_ERROR(CheckPlan(plan, global, ranks));
  return time.count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

absl::Status Compare(benchmark::State& state) {
  TC_ASSIGN_OR_RETURN(const Tree global, GlobalTree(state.range(0)));
  std::vector<double> few;
  std::vector<double> many;
  for (auto _ : state) {
    TC_ASSIGN_OR_RETURN(few.emplace_back(), SecondsToPlan(global, kFewRanks));
    TC_ASSIGN_OR_RETURN(many.emplace_back(), SecondsToPlan(global, kManyRanks));
    state.SetIterationTime(few.back() + many.back());
  }
  const double growth = Median(many) / Median(few);
  state.counters[absl::StrCat("ms_on_", kFewRanks)] = 1e3 * Median(few);
  state.counters[absl::StrCat("ms_on_", kManyRanks)] = 1e3 * Median(many);
  state.counters["growth"] = growth;
  state.SetLabel(growth <= kTargetGrowth ? "target met" : "TARGET MISSED");
  return absl::OkStatus();
}

absl::Status RunCases() {
  absl::Status failure;
  benchmark::RegisterBenchmark("rows_to_columns",
                               [&](benchmark::State& state) {
                                 const absl::Status status = Compare(state);
                                 if (status.ok()) return;
                                 state.SkipWithError(status.ToString());
                                 failure.Update(status);
                               })
      ->ArgName("shapes")
      ->Arg(8)
      ->Arg(kLeaves)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
  benchmark::RunSpecifiedBenchmarks();
  return failure;
}

}  // namespace
}  // namespace treecomm::internal

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const absl::Status status = treecomm::internal::RunCases();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
