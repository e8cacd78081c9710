// The value types. The conformance suite moves tensors between them.

#include "treecomm/core/layout/layout.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "treecomm/core/layout/mesh.h"
#include "treecomm/core/layout/sequence_split.h"

namespace treecomm {
namespace {

void ExpectInvalid(const absl::Status& status, std::string_view cause) {
  EXPECT_TRUE(absl::IsInvalidArgument(status) &&
              absl::StrContains(status.message(), cause))
      << "expected \"" << cause << "\", got " << status;
}

TEST(MeshTest, PlacesRanksRowByRow) {
  const Mesh mesh({2, 3}, {9, 8, 7, 3, 4, 5}, {"dp", "tp"});
  EXPECT_EQ(mesh.ToString(), "Mesh(dp=2 x tp=3, ranks 9, 8, 7, 3, 4, 5)");
  EXPECT_TRUE(mesh.CoordinatesOf(5) == Dims({1, 2}));
  EXPECT_FALSE(mesh.contains(6));
  EXPECT_EQ(mesh.DimOf("tp").value(), 1);
  EXPECT_TRUE(mesh == Mesh({2, 3}, {9, 8, 7, 3, 4, 5}));
  EXPECT_FALSE(mesh == Mesh({3, 2}, {9, 8, 7, 3, 4, 5}));
}

TEST(MeshTest, SubMeshesKeepNamesAndFollowTheOrderAsked) {
  const Mesh mesh({2, 2, 2}, {}, {"pp", "dp", "tp"});
  EXPECT_EQ(mesh.SubMesh({"dp"}, 7).ToString(), "Mesh(dp=2, ranks 5, 7)");
  EXPECT_EQ(mesh.SubMesh({"tp", "pp"}, 2).ToString(),
            "Mesh(tp=2 x pp=2, ranks 2, 6, 3, 7)");
  ExpectInvalid(mesh.SubMesh({"ep"}, 0).status(), "no dim named \"ep\"");
  ExpectInvalid(mesh.SubMesh({"dp", "dp"}, 0).status(), "not distinct");
  ExpectInvalid(mesh.SubMeshOfDims({3}, 0).status(), "not distinct dims");
  ExpectInvalid(mesh.SubMesh({"dp"}, 8).status(), "rank 8 is not in");
}

TEST(MeshTest, BadArgumentsGiveAnInvalidOne) {
  ExpectInvalid(Mesh({2, 0}).status(), "[2,0]");
  ExpectInvalid(Mesh({int64_t{1} << 40, int64_t{1} << 40}).status(), "shape");
  ExpectInvalid(Mesh({2}, {0, 1, 2}).status(), "3 ranks");
  ExpectInvalid(Mesh({2}, {4, 4}).status(), "rank 4 is in the mesh twice");
  ExpectInvalid(Mesh({2, 2}, {}, {"a", "a"}).status(), "distinct names");
  EXPECT_EQ(Mesh({2}, {4, 4}).size(), 0);
}

void ExpectBox(const Layout& layout, Shape shape, int rank, const Box& box) {
  EXPECT_TRUE(layout.BoxOf(shape, rank).value() == box)
      << layout.ToString() << ", rank " << rank;
}

TEST(LayoutTest, BoxesFollowTheRules) {
  const Mesh line({4});
  const Mesh square({2, 2});
  ExpectBox({line, {Shard{0}}}, {5, 3}, 2, {{4, 0}, {1, 3}});
  ExpectBox({line, {Shard{0}}}, {5, 3}, 3, {{5, 0}, {0, 3}});
  ExpectBox({line, {Shard{-2, ShardRule::kBalanced}}}, {5, 3}, 3,
            {{4, 0}, {1, 3}});
  ExpectBox({line, {Shard{.dim = 1, .sizes = {0, 2, 0, 1}}}}, {5, 3}, 3,
            {{0, 2}, {5, 1}});
  ExpectBox({square, {Partial{}, Shard{1}}}, {5, 3}, 3, {{0, 2}, {5, 1}});
  ExpectBox({square, {Shard{0}, Shard{0}}}, {6}, 1, {{2}, {1}});
  ExpectBox({square, {Shard{0}, Shard{0}}, {{0, {1, 0}}}}, {6}, 1, {{3}, {2}});
  EXPECT_FALSE(Layout::Replicated(line).BoxOf({5}, 4).value().has_value());
}

TEST(LayoutTest, MustSuitTheShape) {
  const Mesh pair({2});
  ExpectInvalid(Layout(pair, {Shard{1}}).BoxOf({4}, 0).status(), "dim 1");
  ExpectInvalid(Layout(pair, {Shard{0}}).BoxOf({-4}, 0).status(), "-4");
  ExpectInvalid(Layout(pair, {Shard{.sizes = {1, 2}}}).BoxOf({4}, 0).status(),
                "do not add up to the 4");
  ExpectInvalid(Layout(pair, {Shard{.sizes = {5, -1}}}).status(), "negative");
}

TEST(LayoutTest, EqualsOnlyWhatPlacesAlike) {
  const Mesh mesh({2, 2});
  const std::vector<Layout> layouts = {
      {mesh, {Shard{0}, Shard{0}}},
      {mesh, {Shard{0}, Shard{0}}, {{0, {1, 0}}}},
      {mesh, {Shard{0}, Shard{0, ShardRule::kBalanced}}},
      {mesh, {Shard{0}, Shard{.sizes = {1, 1}}}},
      {mesh, {Shard{0}, Shard{1}}},
      {mesh, {Shard{0}, Partial{}}},
      {mesh, {Shard{0}, Partial{ReduceOp::kMean}}},
      {Mesh({2, 2}, {3, 2, 1, 0}), {Shard{0}, Shard{0}}}};
  for (const Layout& a : layouts) {
    for (const Layout& b : layouts) EXPECT_EQ(a == b, &a == &b) << a.ToString();
  }
  EXPECT_TRUE(layouts[0] ==
              Layout(Mesh({2, 2}, {}, {"dp", "tp"}), {Shard{0}, Shard{0}}));
}

TEST(SequenceSplitTest, HasEachRanksRanges) {
  EXPECT_EQ(SequenceSplit::Balanced(5, 4).ToString(),
            "sizes [2,1,1,1] of dim 0");
  EXPECT_TRUE(SequenceSplit::Balanced(5, 4) ==
              SequenceSplit::FromSizes({2, 1, 1, 1}));
  EXPECT_FALSE(SequenceSplit::Balanced(5, 4) ==
               SequenceSplit::Balanced(5, 4, 1));
  EXPECT_TRUE(SequenceSplit::Balanced(1, 4).RangesOf(1).empty());

  const SequenceSplit zigzag = SequenceSplit::Zigzag(8, 2);
  EXPECT_FALSE(zigzag == SequenceSplit::Balanced(8, 2));
  EXPECT_EQ(zigzag.length(), 8);
  using Ranges = absl::Span<const Interval>;
  EXPECT_TRUE(zigzag.RangesOf(0) == Ranges({{0, 2}, {6, 2}}));
  EXPECT_TRUE(zigzag.RangesOf(1) == Ranges({{2, 4}}));
  EXPECT_TRUE(zigzag.RangesOf(2).empty());
}

TEST(SequenceSplitTest, BadArgumentsGiveAnInvalidOne) {
  ExpectInvalid(SequenceSplit::Balanced(-1, 2).status(), "-1");
  ExpectInvalid(SequenceSplit::Zigzag(4, 0).status(), "0 ranks");
  ExpectInvalid(SequenceSplit::FromSizes({}).status(), "0 ranks");
  ExpectInvalid(SequenceSplit::FromSizes({1, -2}).status(), "-2");
  ExpectInvalid(SequenceSplit::FromSizes({1, INT64_MAX}).status(), "size");
}

}  // namespace
}  // namespace treecomm
