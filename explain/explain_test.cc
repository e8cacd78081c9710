#include "treecomm/explain/explain.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/reshard.h"
#include "treecomm/explain/notation.h"
#include "treecomm/explain/report.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm::explain {
namespace {

using Matrix = std::vector<std::vector<int64_t>>;
using internal::IsOk;

Tensor F32(Shape shape) { return *Tensor::Spec(DType::kF32, shape); }

Explanation Plan(const Tree& global, std::string_view src, std::string_view dst,
                 const ExplainOptions& options = {}) {
  return Explain(global, ParseLayout(src).value(), ParseLayout(dst).value(),
                 options)
      .value();
}

// What `rank` has of each tensor, in host memory.
Tree PartsOf(const Tree& global, const Layout& layout, int rank) {
  std::vector<Leaf> parts;
  for (const Leaf& leaf : global.leaves()) {
    const Tensor& whole = *leaf.get_if<Tensor>();
    const std::optional<Box> box = layout.BoxOf(whole.shape(), rank).value();
    parts.push_back(box ? Leaf(*Tensor::Zeros(whole.dtype(), box->shape))
                        : Leaf());
  }
  return global.WithLeaves(std::move(parts));
}

// Against ranks that run together and move real bytes.
void ExpectAsSimulated(const Tree& global, const Layout& src, const Layout& dst,
                       const ExplainOptions& options) {
  SCOPED_TRACE(FormatLayout(src) + " to " + FormatLayout(dst));
  const absl::StatusOr<Explanation> plan = Explain(global, src, dst, options);
  ASSERT_TRUE(IsOk(plan.status()));
  const auto fn = [&](Communicator& comm) -> absl::Status {
    const Explanation::Rank& row = plan->ranks[comm.rank()];
    TC_RETURN_IF_ERROR(Reshard(comm, PartsOf(global, src, comm.rank()), src,
                               dst, {.global = &global, .check = false})
                           .status());
    EXPECT_TRUE(comm.stats() == row.stats) << comm.rank();
    int64_t column = 0;
    for (const std::vector<int64_t>& from : plan->traffic)
      column += from[comm.rank()];
    EXPECT_EQ(column, row.stats.bytes_received);
    EXPECT_GE(row.stats.bytes_received, row.lower_bound);
    if (!absl::StrContains(FormatLayout(src) + FormatLayout(dst), 'P')) {
      EXPECT_EQ(row.stats.bytes_received, row.lower_bound);
    }
    EXPECT_LE(row.staging_bytes, options.staging_bytes);
    return absl::OkStatus();
  };
  SimReport report;
  EXPECT_TRUE(IsOk(
      Simulate(options.ranks, fn,
               {.communicator = {.staging_bytes = options.staging_bytes},
                .audit = false,
                .traits = {.direct_bytes = options.traits.direct_bytes,
                           .has_all_gather = options.traits.has_all_gather},
                .seed = 0,
                .cost_model = options.cost_model,
                .report = &report})));
  // The simulator rounds each step down to a nanosecond.
  const double seconds = absl::ToDoubleSeconds(report.modelled_time);
  EXPECT_NEAR(absl::ToDoubleSeconds(plan->modelled_time), seconds,
              seconds / 1000);
}

TEST(ExplainTest, AgreesWithTheSimulator) {
  const Tree global = Tree::Dict({{"even", F32({48, 40})},
                                  {"odd", *Tensor::Spec(DType::kBF16, {5, 7})},
                                  {"empty", F32({0, 3})}});
  const std::string_view layouts[] = {
      "4:S0", "4:R", "4:P", "2x2:S1,S0", "2x2:P,S1", "2@4,1:S(1,balanced)",
      "5:R",  "5:S1"};
  int pair = 0;
  for (const std::string_view src : layouts) {
    for (const std::string_view dst : layouts) {
      ExplainOptions options = {.ranks = 5};
      options.cost_model.gpus_per_node = 2;
      if (++pair % 3 == 0) options.staging_bytes = 4096;
      if (pair % 5 < 2) options.traits = {.direct_bytes = 256};
      ExpectAsSimulated(global, *ParseLayout(src), *ParseLayout(dst), options);
    }
  }
}

TEST(ExplainTest, RowsToColumns) {
  // Ranks hold 2 and 1 rows, and need 3 and 2 columns.
  const Explanation plan = Plan(F32({3, 5}), "2:S0", "2:S1");
  EXPECT_EQ(plan.traffic, (Matrix{{0, 2 * 2 * 4}, {1 * 3 * 4, 0}}));
  EXPECT_EQ(plan.rounds(), 1);
  EXPECT_EQ(plan.ranks[0].lower_bound, 12);
  EXPECT_EQ(plan.ranks[0].source_bytes, 40);
  EXPECT_EQ(plan.ranks[0].result_bytes, 36);
  EXPECT_EQ(plan.ranks[0].staging_bytes, 16);  // What it sends is strided.
  EXPECT_EQ(plan.ranks[1].staging_bytes, 0);   // Part of one row is not.
}

TEST(ExplainTest, AResultInItsInputCostsNothing) {
  const Explanation plan = Plan(F32({8, 8}), "2:R", "2:S0");
  EXPECT_EQ(plan.rounds(), 0);
  EXPECT_EQ(plan.ranks[1].peak_bytes(), 256);
  EXPECT_TRUE(absl::StrContains(Report(plan), "Nothing travels"));
  EXPECT_TRUE(absl::StrContains(HeatMap(plan), "Nothing travels"));
}

TEST(ExplainTest, AnAllGatherCountsForEachReceiver) {
  const Explanation plan = Plan(F32({6}), "3:S0", "3:R");
  EXPECT_EQ(plan.traffic, (Matrix{{0, 8, 8}, {8, 0, 8}, {8, 8, 0}}));
  EXPECT_EQ(plan.ranks[0].stats.bytes_sent, 8);
}

TEST(ExplainTest, PartsAreNotHeldValues) {
  EXPECT_EQ(Plan(F32({8}), "4:P", "4:S0").ranks[0].lower_bound, 8);
  EXPECT_EQ(Plan(F32({8}), "4:S0", "4:P").ranks[0].lower_bound, 0);
  EXPECT_EQ(Plan(F32({8}), "2x2:P,S0", "2x2:P,R").ranks[0].lower_bound, 16);
}

TEST(ExplainTest, LeavesOutWhatStays) {
  const Tree global =
      Tree::Dict({{"a", F32({4})}, {"b", F32({100})}, {"c", 1}});
  const Explanation plan =
      Explain(global, *ParseLayout("1:R"),
              Layouts::Dict({{"a", *ParseLayout("1@2:R")}}))
          .value();
  EXPECT_EQ(plan.traffic, (Matrix{{0, 0, 16}, {0, 0, 0}, {0, 0, 0}}));
  EXPECT_EQ(plan.ranks[0].source_bytes, 16);
  EXPECT_TRUE(
      absl::StrContains(Report(Explain(global, {}, {}).value()), "No tensor"));
}

int Occurrences(std::string_view text, std::string_view part) {
  return std::ssize(std::vector<std::string_view>(absl::StrSplit(text, part))) -
         1;
}

TEST(ReportTest, StaysSmallForManyUnevenRanks) {
  std::string sizes = "0";
  for (int rank = 1; rank < 130; ++rank)
    absl::StrAppend(&sizes, ",", rank % 2 * 2);
  const Explanation plan =
      Plan(F32({130}), "1:R", "130:S(0,sizes=[" + sizes + "])");
  const std::string report = Report(plan);
  EXPECT_LT(Occurrences(report, "\n"), 40);
  EXPECT_TRUE(absl::StrContains(report, "The most for any one rank")) << report;
  EXPECT_TRUE(
      absl::StrContains(report, "0-31  128 B  128 B  128 B   128 B      8 B"))
      << report;
  const std::string svg = HeatMap(plan);
  EXPECT_EQ(Occurrences(svg, "<title>"), 33);
  EXPECT_TRUE(absl::StrContains(svg, "<title>0-3 to 128-129: 8 bytes"));
}

}  // namespace
}  // namespace treecomm::explain
