#include "treecomm/explain/notation.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/explain/tensor_notation.h"

namespace treecomm::explain {
namespace {

// Whether the error has `phrase`, and its mark is under `mistake`, which is
// ASCII. An empty one stands for the end of the text.
testing::AssertionResult PointsAt(const absl::Status& status,
                                  std::string_view mistake,
                                  std::string_view phrase) {
  const std::vector<std::string_view> lines =
      absl::StrSplit(status.message(), '\n');
  if (absl::IsInvalidArgument(status) && lines.size() >= 3) {
    const size_t at = lines[2].find('^');
    if (lines[1].substr(at, lines[2].size() - at) == mistake &&
        absl::StrContains(lines[0], phrase)) {
      return testing::AssertionSuccess();
    }
  }
  return testing::AssertionFailure() << status;
}

struct Mistake {
  std::string_view text;
  std::string_view marked;
  std::string_view phrase;
};

TEST(LayoutTest, HasEveryFeatureOfALayout) {
  const Mesh grid({2, 2}, {}, {"dp", "tp"});
  const std::pair<std::string_view, Layout> cases[] = {
      {"8:S0", Layout(Mesh({8}, {}), {Shard{0}})},
      {"1@3:R", Layout(Mesh({1}, {3}), {Replicate()})},
      {"2x2@4-6,0:S-1,P",
       Layout(Mesh({2, 2}, {4, 5, 6, 0}), {Shard{-1}, Partial()})},
      {"dp=2,tp=2:P(max),R",
       Layout(grid, {Partial{ReduceOp::kMax}, Replicate()})},
      {"2x2:S(1,balanced),S(0,sizes=[0,5])",
       Layout(grid, {Shard{1, ShardRule::kBalanced}, Shard{.sizes = {0, 5}}})},
      {"dp=2,tp=2:S0,S0 order(0:1,0)",
       Layout(grid, {Shard{0}, Shard{0}}, {{0, {1, 0}}})},
  };
  for (const auto& [text, layout] : cases) {
    const absl::StatusOr<Layout> parsed = ParseLayout(text);
    ASSERT_TRUE(parsed.ok()) << parsed.status();
    EXPECT_TRUE(*parsed == layout) << parsed->ToString();
    EXPECT_EQ(FormatLayout(*parsed), text);
  }
}

TEST(LayoutTest, ReadsWhatPeopleTypeAndPaste) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {" 2 X 4 : r , s1\r\n", "2x4:R,S1"},
      {"2×4:(Replicate(), Shard(dim=1))", "2x4:R,S1"},
      {"2*4:[Replicate, Shard(1)]", "2x4:R,S1"},
      {"2,4:RS(1)", "2x4:R,S1"},
      {"2x4:S(0)R", "2x4:S0,R"},
      {"8:(Shard(dim=0),)", "8:S0"},
      {"\ufeff2x4:R,\u00a0S1", "2x4:R,S1"},
      {"'8:S0'", "8:S0"},
      {"“2@4–5:S−1”", "2@4-5:S-1"},
      {"2x2@0,1,2,3:Partial(avg),Partial('sum')", "2x2:P(mean),P"},
      {"x=2 x y=2:S0,S0 order(0: y, x)", "x=2,y=2:S0,S0 order(0:1,0)"},
  };
  for (const auto& [text, canonical] : cases) {
    const absl::StatusOr<Layout> parsed = ParseLayout(text);
    ASSERT_TRUE(parsed.ok()) << parsed.status();
    EXPECT_EQ(FormatLayout(*parsed), canonical);
  }
}

TEST(LayoutTest, PointsAtTheMistake) {
  const Mistake cases[] = {
      {"", "", "a mesh's size"},
      {"S0", "S0", "as in 8:S0"},
      {"8", "", "':'"},
      {"8 S0", "S", "':'"},
      {"2x0:R,R", "0", "from 1 to 4096"},
      {"1,024:S0", "024", "separators"},
      {"a=2,a=2:R,R", "a=2,a=2", "distinct names"},
      {"a=2,2:R,R", "a=2,2", "distinct names"},
      {"4@0-2:R", "0-2", "has 4 rank(s), but this is 3"},
      {"4@0-2,1:R", "1", "rank 1 is in the mesh twice"},
      {"2@5-4:R", "4", "from 5"},
      {"2x4:S0,Shrad(1)", "Shrad", "a placement"},
      {"2x4:S0", "", "each of the mesh's 2 dims"},
      {"8:S0,S(1)", "S(1)", "too many"},
      {"8:S", "", "a tensor dim"},
      {"8:SO", "SO", "a placement"},
      {"8:S99999999999999999999", "99999999999999999999", "from -64 to 63"},
      {"8:S(0", "", "')'"},
      {"8:[S0)", ")", "']'"},
      {"8:S(0,even)", "even", "balanced or sizes"},
      {"2x3:R,S(0,sizes=[1,2])", "S(0,sizes=[1,2])", "needs 3 sizes"},
      {"8:P(prod)", "prod", "sum, mean, min or max"},
      {"2x2:P,P(max)", "P(max)", "cannot mix"},
      {"a=2,b=2:S0,S0 order(0:b,c)", "c", "no dim named"},
      {"2x2:S0,S0 order(0:1,2)", "2", "from 0 to 1"},
      {"8:S0.5", ".", "the end"},
  };
  for (const Mistake& c : cases) {
    EXPECT_TRUE(PointsAt(ParseLayout(c.text).status(), c.marked, c.phrase))
        << c.text;
  }
}

TEST(LayoutTest, TheMarkLinesUpUnderAnyText) {
  EXPECT_EQ(ParseLayout("2×4:\tR,Q\x1b").status().message(),
            "expected a placement, such as R, S0 or P\n"
            "  2×4: R,Q?\n"
            "         ^");
  const std::string spaces(500, ' ');
  const absl::Status status = ParseLayout(spaces + "8:Oops" + spaces).status();
  EXPECT_TRUE(PointsAt(status, "Oops", "a placement"));
  EXPECT_LT(status.message().size(), 300u);
}

Tree Model() {
  return Tree::Dict({{"h", Tree::List({*Tensor::Spec(DType::kF32, {4, 6})})},
                     {"h.0.bias", *Tensor::Spec(DType::kF32, {6})},
                     {"step", *Tensor::Spec(DType::kI64, {})},
                     {"name", "plain"}});
}

TEST(LayoutsTest, ATensorGetsTheFirstThatApplies) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"2:R", "2:R 2:R 2:R "},
      {"2:R if ndim<2; 2:S1;", "2:S1 2:R 2:R "},
      {"2:S1 if ndim>1; 2:S0 if ndim>=1; 2:P if ndim<=0", "2:S1 2:S0 2:P "},
      {"2:S0 if name=h.[0-3]; 2:P if name='*.bias'; 2:R", "2:S0 2:P 2:R "},
      {"2:S0 IF name == h.* AND ndim == 1; 2:R", "2:R 2:S0 2:R "},
  };
  for (const auto& [text, expected] : cases) {
    const absl::StatusOr<Layouts> layouts = ParseLayouts(text, Model());
    ASSERT_TRUE(layouts.ok()) << layouts.status();
    const auto assignment =
        internal::Assignment::Of(Model(), *layouts, *layouts, 2);
    ASSERT_TRUE(assignment.ok());
    std::string found;
    for (const auto& ends : assignment->leaves) {
      if (ends) found += FormatLayout(ends->src) + " ";
    }
    EXPECT_EQ(found, expected);
  }
}

TEST(LayoutsTest, PointsAtWhatDoesNotSuitATensor) {
  const Mistake cases[] = {
      {"2x2:R,S1", "S1", R"(["h.0.bias"]: f32[6]: dim 1 is out of range)"},
      {"2:S(0,sizes=[1,3])", "S(0,sizes=[1,3])", "do not add up to the 6"},
      {"2:P(mean)", "P(mean)", R"(["step"]: i64[]: Partial(mean) cannot hold)"},
      {"2x2:S0,R order(0:1)", "S0,R order(0:1)", "shard order"},
      {"2:S0 if ndim>0", "", R"(a layout for ["step"])"},
      {"2:R if name=bias; 2:S1", "bias", "no tensor gets this layout"},
      {"2:R; 2:S0 if name=*.bias", "*.bias", "no tensor gets this layout"},
      {"2:R if dims=1", "dims", "ndim or name"},
      {"2:R if ndim!=1", "!", "<="},
      {"2:R if ndim=1 2:S0", "2", "';'"},
  };
  for (const Mistake& c : cases) {
    EXPECT_TRUE(
        PointsAt(ParseLayouts(c.text, Model()).status(), c.marked, c.phrase))
        << c.text;
  }
  EXPECT_TRUE(
      absl::EndsWith(ParseLayouts("2x2:R,S1", Model()).status().message(),
                     "start with: 2x2:R,R if ndim<2;"));
  EXPECT_TRUE(ParseLayouts("2x2:R,R if ndim<2; 2x2:R,S1", Model()).ok());
}

TEST(SpecsTest, ReadsShapes) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"4096x1024", "1 f32[4096,1024]"},
      {"7", "1 f32[7]"},
      {"bf16[4, 0]", "1 bf16[4,0]"},
      {"32 * BFloat16 (8,)", "32 bf16[8]"},
      {"fp16 2×3", "1 f16[2,3]"},
      {"float8_e4m3fn[]", "1 f8e4m3fn[]"},
      {"2*[5]", "2 f32[5]"},
  };
  for (const auto& [text, expected] : cases) {
    const absl::StatusOr<Specs> specs = ParseSpecs(text);
    ASSERT_TRUE(specs.ok()) << specs.status();
    EXPECT_EQ(std::to_string(specs->count) + " " + specs->spec.ToString(),
              expected);
  }
}

TEST(SpecsTest, GuessesAtNothing) {
  const Mistake cases[] = {
      {"b16[4]", "b16", "a dtype"},
      {"4096*1024", "1024", "a shape is 8x4"},
      {"1,234", ",", "such as 4x8"},
      {"[4,096]", "096", "separators"},
      {"[4 8]", "8", "',' or ']'"},
      {"[-1,8]", "-1", "from 0"},
      {"4kx4k", "kx", "the end of a shape"},
      {"0*f32[1]", "0", "a count"},
  };
  for (const Mistake& c : cases) {
    EXPECT_TRUE(PointsAt(ParseSpecs(c.text).status(), c.marked, c.phrase))
        << c.text;
  }
}

TEST(BytesTest, TakesBinaryUnits) {
  EXPECT_EQ(ParseBytes("5000").value_or(-1), 5000);
  EXPECT_EQ(ParseBytes("4 kib").value_or(-1), 4 << 10);
  EXPECT_EQ(ParseBytes("64MiB").value_or(-1), 64 << 20);
  EXPECT_EQ(ParseBytes("8G").value_or(-1), int64_t{8} << 30);
  EXPECT_TRUE(PointsAt(ParseBytes("64MB").status(), "MB", "MiB"));
  EXPECT_TRUE(PointsAt(ParseBytes("1.5GiB").status(), ".", "whole number"));
  EXPECT_TRUE(
      PointsAt(ParseBytes("99999999999G").status(), "99999999999G", "at most"));
}

}  // namespace
}  // namespace treecomm::explain
