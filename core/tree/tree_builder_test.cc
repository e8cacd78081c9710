#include "treecomm/core/tree/tree_builder.h"

#include <cstdint>
#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/tree/tree_access.h"
#include "treecomm/core/tree/tree_node.h"

namespace treecomm {
namespace {

using testing::HasSubstr;

// A letter for each call: { [ and ( open, } closes, k sets a key, 1 adds a
// leaf.
Tree Build(std::string_view calls) {
  TreeBuilder builder;
  for (const char call : calls) {
    if (call == '{') builder.Open(NodeKind::kDict);
    if (call == '[') builder.Open(NodeKind::kList);
    if (call == '(') builder.Open(NodeKind::kLeaf);
    if (call == '}') builder.Close();
    if (call == 'k') builder.SetKey("k");
    if (call == '1') builder.Add(1);
  }
  return std::move(builder).Finish();
}

void Copy(const Tree& tree, TreeNode node, TreeBuilder& builder) {
  if (node.kind() == NodeKind::kLeaf) {
    builder.Add(tree.leaves()[node.leaf_index()], node.tag());
    return;
  }
  builder.Open(node.kind(), node.tag());
  TreeNode child = node.first_child();
  for (size_t i = 0; i < node.size(); ++i, child = child.next_sibling()) {
    if (node.kind() == NodeKind::kDict) {
      const Key& key = child.key();
      key.is_text() ? builder.SetKey(key.text()) : builder.SetKey(key.number());
    }
    Copy(tree, child, builder);
  }
  builder.Close();
}

TEST(TreeBuilder, RebuildsWhatTreeNodeReads) {
  const Tree tree =
      Tree::Dict({{std::string(2000, 'z'),
                   Tree::List({1, Tree::Dict(), "a"}).WithTag("deque")},
                  {-7, Tree::Tuple({Tensor::Of<float>({1, 2}), nullptr})},
                  {"", Tree(0.5).WithTag("scalar")}});
  TreeBuilder builder;
  Copy(tree, TreeNode(tree), builder);
  const Tree copy = std::move(builder).Finish();
  EXPECT_EQ(copy.ToString(), tree.ToString());
  EXPECT_EQ(internal::IndexOf(copy).encoding, internal::IndexOf(tree).encoding);
}

TEST(TreeBuilder, EqualCallsShareAStructure) {
  const Tree first = Build("{k[11}}");
  const Tree other = Build("{k[1}}");
  const Tree again = Build("{k[11}}");
  EXPECT_EQ(again.ToString(), R"({"k": [1, 1]})");
  EXPECT_EQ(other.ToString(), R"({"k": [1]})");
  EXPECT_EQ(&internal::IndexOf(first), &internal::IndexOf(again));
}

TEST(TreeBuilder, CallsThatDescribeNoTreeGiveAnInvalidOne) {
  for (const auto& [calls, why] : {std::pair{"", "not whole"},
                                   {"[1", "not whole"},
                                   {"11", "already whole"},
                                   {"[}}", "already whole"},
                                   {"}", "no Open"},
                                   {"{1}", "needs a key"},
                                   {"[k1}", "needs a key"},
                                   {"{k}", "no value"},
                                   {"{kk1}", "no value"},
                                   {"(}", "cannot be opened"},
                                   {"{k1k1}", "twice"}}) {
    EXPECT_THAT(Build(calls).status().message(), HasSubstr(why)) << calls;
  }
}

TEST(TreeBuilder, AWalkMayStopPastALimit) {
  TreeBuilder builder;
  int64_t depth = 0;
  for (; !builder.past_limit(); ++depth) builder.Open(NodeKind::kList);
  EXPECT_EQ(depth, kMaxDepth + 1);
  EXPECT_THAT(std::move(builder).Finish().status().message(),
              HasSubstr("levels of depth"));
}

}  // namespace
}  // namespace treecomm
