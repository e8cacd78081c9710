#include "treecomm/core/tree/tree.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/core/base/limits.h"

namespace treecomm {
namespace {

constexpr char kBatch[] =
    R"({"ids": i64[3], "meta": {"step": 7, "tags": ["a", "b"]}, 5: ()})";

Tree Batch() {
  return Tree::Dict({
      {"ids", Tensor::Of<int64_t>({3, 1, 4})},
      {"meta", Tree::Dict({{"step", 7}, {"tags", Tree::List({"a", "b"})}})},
      {5, Tree::Tuple()},
  });
}

Tree Nested(int depth) {
  Tree tree = 1;
  for (int i = 0; i < depth; ++i) tree = Tree::List({tree});
  return tree;
}

// `tree` as text after an edit that succeeded, or else the error.
std::string After(const absl::Status& edit, const Tree& tree) {
  return edit.ok() ? tree.ToString() : edit.ToString();
}

TEST(PathTest, NumbersAndTextAreDifferentKeys) {
  EXPECT_TRUE(Key(0) != Key("0"));
  EXPECT_TRUE(Key(0) != Key(""));
  EXPECT_TRUE(Key(uint8_t{3}) == Key(int64_t{3}));
  EXPECT_EQ(Key(-3).number(), -3);
  EXPECT_EQ(Key(std::string("a\0b", 3)).text().size(), 3);
}

TEST(PathTest, NumbersSortBeforeTextAndTextByItsBytes) {
  Path keys = {"\xc3\xa9", "b", 10, "", "B", -1, "10", 9};
  std::sort(keys.begin(), keys.end());
  EXPECT_TRUE(keys == (Path{-1, 9, 10, "", "10", "B", "b", "\xc3\xa9"}));
}

TEST(PathTest, PrintsWithoutAmbiguity) {
  EXPECT_EQ(PathToString({}), "the root");
  EXPECT_EQ(PathToString({"layers", 3, "3", ""}), R"(["layers"][3]["3"][""])");
  EXPECT_EQ(PathToString({"a\"][\"b\n"}), R"(["a\"][\"b\n"])");
}

TEST(PathTest, CutsALongKeyBetweenCharacters) {
  std::string text = "x";
  for (int i = 0; i < 500; ++i) text += "\xc3\xa9";
  const std::string printed = Key(text).ToString();
  EXPECT_LT(printed.size(), 300);
  EXPECT_TRUE(printed.ends_with("\xc3\xa9\"... (1001 bytes)")) << printed;
}

TEST(LeafTest, LiteralsKeepTheirKind) {
  const std::vector<std::pair<Leaf, std::string>> leaves = {
      {Leaf(), "null null"},
      {nullptr, "null null"},
      {true, "bool true"},
      {int8_t{-1}, "int -1"},
      {std::numeric_limits<uint32_t>::max(), "int 4294967295"},
      {1.0F, "double 1.0"},
      {0.1, "double 0.1"},
      {0.1 + 0.2, "double 0.30000000000000004"},
      {-std::numeric_limits<double>::infinity(), "double -inf"},
      {"text", "string \"text\""},
      {Bytes{"\x01z"}, R"(bytes b"\x01z")"},
      {Opaque{.type_name = "Socket"}, "object <Socket>"},
      {Tensor::Scalar(1.0F), "tensor f32[]"}};
  for (const auto& [leaf, text] : leaves) {
    EXPECT_EQ(std::string(LeafKindName(leaf.kind())) + " " + leaf.ToString(),
              text);
  }
  static_assert(!std::is_convertible_v<uint64_t, Leaf>);
  static_assert(!std::is_convertible_v<int*, Leaf>);
}

TEST(LeafTest, GivesOnlyItsOwnType) {
  Leaf leaf = 2;
  EXPECT_EQ(*leaf.get_if<int64_t>(), 2);
  EXPECT_TRUE(leaf.get_if<double>() == nullptr);
  EXPECT_TRUE(leaf.get_if<bool>() == nullptr);
  leaf = "xx";
  EXPECT_EQ(leaf.ToString(), "\"xx\"");
}

TEST(LeafTest, CopiesAndMovesBetweenAllKinds) {
  const auto owner = std::make_shared<int>(0);
  const Dims many(20, 1);
  {
    const std::vector<Leaf> all = {
        Leaf(),
        true,
        7,
        0.5,
        std::string(40, 's'),
        Bytes{std::string(40, 'b')},
        Opaque{owner, "object"},
        *Tensor::Wrap(owner.get(), DType::kI32, {}, {.owner = owner}),
        *Tensor::Wrap(owner.get(), DType::kI32, many, {.owner = owner})};
    for (const Leaf& before : all) {
      for (const Leaf& after : all) {
        Leaf copied = before;
        copied = after;
        Leaf moved = before;
        moved = Leaf(copied);
        EXPECT_EQ(copied.kind(), after.kind());
        EXPECT_EQ(moved.ToString(), after.ToString());
      }
    }
    EXPECT_EQ(owner.use_count(), 4);
  }
  EXPECT_EQ(owner.use_count(), 1);
}

TEST(TreeTest, PrintsAsALiteral) {
  std::ostringstream out;
  out << Batch();
  EXPECT_EQ(out.str(), kBatch);
  EXPECT_EQ(Tree::List({Tree::Dict(), Tree::Tuple({1}), Tree()}).ToString(),
            "[{}, (1,), null]");
}

TEST(TreeTest, ListsItsPartsInOrder) {
  const Tree tree = Batch();
  EXPECT_TRUE(tree.kind() == NodeKind::kDict);
  EXPECT_EQ(tree.size(), 3);
  EXPECT_EQ(PathToString(tree.keys()), R"(["ids"]["meta"][5])");
  EXPECT_EQ(PathToString(tree["meta"]["tags"].keys()), "[0][1]");
  std::string all;
  for (size_t i = 0; i < tree.leaves().size(); ++i) {
    all += PathToString(tree.paths()[i]) + tree.leaves()[i].ToString() + " ";
  }
  EXPECT_EQ(all, R"(["ids"]i64[3] ["meta"]["step"]7 ["meta"]["tags"][0]"a" )"
                 R"(["meta"]["tags"][1]"b" )");
}

TEST(TreeTest, BareLeafIsATree) {
  EXPECT_TRUE(Tree().is_null());
  EXPECT_FALSE(Tree(0).is_null());
  EXPECT_FALSE(Tree::List({Tree()}).is_null());
  const Tree leaf = 0.5;
  EXPECT_EQ(leaf.size(), 0);
  EXPECT_TRUE(leaf.paths() == std::vector<Path>{Path()});
  EXPECT_FALSE(leaf.contains(0));
  EXPECT_EQ(leaf.At({}).as<double>().value_or(0), 0.5);
}

TEST(TreeTest, FindsKeysInSmallAndLargeContainers) {
  for (const int size : {3, 1000}) {
    std::vector<std::pair<Key, Tree>> items;
    std::vector<Tree> values;
    for (int i = size; i-- > 0;) {
      items.emplace_back(i % 2 == 0 ? Key(i) : Key(std::to_string(i)), i);
      values.emplace_back(i);
    }
    const Tree dict = Tree::Dict(items);
    const Tree list = Tree::List(values);
    for (int i = 0; i < size; ++i) {
      ASSERT_EQ(dict[items[i].first].as<int64_t>().value_or(-1), size - 1 - i);
      ASSERT_EQ(list[i].as<int64_t>().value_or(-1), size - 1 - i);
    }
    EXPECT_FALSE(dict.contains(1) || dict.contains("0") || dict.contains("z"));
    EXPECT_FALSE(list.contains(size) || list.contains(-1) ||
                 list.contains("0"));
  }
}

TEST(TreeTest, SaysWhatALeafIsInstead) {
  EXPECT_EQ(Batch()["meta"]["step"].as<double>().status().message(),
            "expected double, found int");
  EXPECT_EQ(Batch().as<Tensor>().status().message(),
            "expected tensor, found dict");
}

TEST(TreeTest, AnErrorStaysWithWhatIsBuiltFromIt) {
  const Tree absent = Batch()["meta"]["stop"];
  const absl::Status& error = absent.status();
  EXPECT_TRUE(absl::IsInvalidArgument(error));
  EXPECT_NE(error.message().find("\"stop\""), std::string::npos);
  EXPECT_TRUE(absent.kind() == NodeKind::kTuple && absent.size() == 0 &&
              absent.leaves().empty() && !absent.is_null());
  for (const Tree& tree :
       {absent["more"], Tree::List({1, absent}), Tree::Dict({{"k", absent}}),
        absent.WithTag("t"), absent.WithLeaves({})}) {
    EXPECT_EQ(tree.status(), error);
    EXPECT_TRUE(tree.leaves().empty());
  }
  EXPECT_EQ(absent.as<int64_t>().status(), error);
  EXPECT_EQ(Batch().Set({"ids"}, absent), error);
  EXPECT_EQ(Batch().At({"meta", "tags", 2, 0}).status().message(),
            R"(the list at ["meta"]["tags"] has no key 2)");
}

TEST(TreeTest, RefusesARepeatedKey) {
  EXPECT_EQ(Tree::Dict({{"a", 1}, {"b", 2}, {"a", 3}}).status(),
            absl::InvalidArgumentError("a dict has the key \"a\" twice"));
  EXPECT_TRUE(Tree::Dict({{1, 1}, {"1", 2}}).status().ok());
}

TEST(TreeTest, HasALimitOnDepth) {
  Tree deepest = Nested(kMaxDepth);
  EXPECT_TRUE(deepest.status().ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Nested(kMaxDepth + 1).status()));
  const Path path(kMaxDepth, 0);
  EXPECT_TRUE(absl::IsResourceExhausted(deepest.Set(path, Tree::List())));
  EXPECT_EQ(deepest.At(path).ToString(), "1");
}

TEST(TreeTest, SetReplacesAndAppends) {
  Tree tree = Tree::Dict({{"a", 1}, {"b", Tree::List({2})}});
  EXPECT_EQ(After(tree.Set({"a"}, 8), tree), R"({"a": 8, "b": [2]})");
  EXPECT_EQ(After(tree.Set({"a"}, Tree::Tuple({"x", 0.5})), tree),
            R"({"a": ("x", 0.5), "b": [2]})");
  EXPECT_EQ(After(tree.Set({"b", 1}, true), tree),
            R"({"a": ("x", 0.5), "b": [2, true]})");
  EXPECT_EQ(After(tree.Set({0}, tree["b"]), tree),
            R"({"a": ("x", 0.5), "b": [2, true], 0: [2, true]})");
  EXPECT_EQ(After(tree.Set({}, tree["a"]), tree), R"(("x", 0.5))");
  EXPECT_EQ(After(tree.Set({0}, tree), tree), R"((("x", 0.5), 0.5))");
}

TEST(TreeTest, EraseClosesTheGap) {
  Tree tree = Batch();
  EXPECT_TRUE(tree.Erase({"ids"}).ok());
  EXPECT_EQ(After(tree.Erase({"meta", "tags", 0}), tree),
            R"({"meta": {"step": 7, "tags": ["b"]}, 5: ()})");
  EXPECT_EQ(tree.At({"meta", "tags", 0}).ToString(), "\"b\"");
}

TEST(TreeTest, FailedEditChangesNothing) {
  Tree tree = Batch();
  for (const Path& path : std::vector<Path>{{"new", "deeper"},
                                            {"ids", 0},
                                            {"meta", "tags", 3},
                                            {"meta", "tags", "2"}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(tree.Set(path, 1)))
        << PathToString(path);
    EXPECT_TRUE(absl::IsInvalidArgument(tree.Erase(path)));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(tree.Erase({})));
  EXPECT_EQ(tree.ToString(), kBatch);
}

TEST(TreeTest, CopyIsEditedAloneAndSharesElements) {
  const Tree original = Batch();
  Tree copy = original;
  EXPECT_TRUE(copy.Set({"meta", "step"}, 8).ok());
  EXPECT_TRUE(copy.Set({"meta", "new"}, 9).ok());
  EXPECT_EQ(original.ToString(), kBatch);
  EXPECT_EQ(copy["ids"].as<Tensor>()->data(),
            original["ids"].as<Tensor>()->data());
}

TEST(TreeTest, WithLeavesKeepsTheKeys) {
  const Tree tree = Batch().WithTag("Batch");
  const Tree other = tree.WithLeaves({nullptr, 0.5, Tensor(), "c"});
  EXPECT_EQ(
      other.ToString(),
      R"({"ids": null, "meta": {"step": 0.5, "tags": [f32[0], "c"]}, 5: ()})");
  EXPECT_EQ(other.tag(), "Batch");
  EXPECT_TRUE(absl::IsInvalidArgument(tree.WithLeaves({1}).status()));
}

TEST(TreeTest, TagStaysWithItsNode) {
  const Tree point = Tree::Tuple({Tree(1).WithTag("Meters")}).WithTag("Point");
  Tree tree = Tree::Dict({{"p", point}});
  EXPECT_TRUE(tree.Set({"p", 1}, 2).ok());
  EXPECT_EQ(tree.tag(), "");
  EXPECT_EQ(tree["p"].tag(), "Point");
  EXPECT_EQ(tree["p"][0].tag(), "Meters");
  EXPECT_TRUE(tree.Set({"p", 0}, 3).ok());
  EXPECT_EQ(tree["p"][0].tag(), "");
  EXPECT_EQ(point.WithTag("").tag(), "");
}

}  // namespace
}  // namespace treecomm
