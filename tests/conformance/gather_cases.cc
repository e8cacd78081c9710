// AllGather, Gather, AllGatherConcat and AllToAll.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"

namespace treecomm::model {
namespace {

CONFORMANCE_CASE(Gather, ReadsAStridedView) {
  const Tensor matrix = me.OnDevice(I64({2, 2}, {0, 0, 1, 1}));
  const Tensor column =
      me.Must(Tensor::Wrap(matrix.data(), DType::kI64, {2},
                           {{2}, matrix.location(), matrix.owner()}));
  me.ExpectValue(Tree::List(me.Must(AllGather(me.comm(), column))),
                 List(std::vector<Value>(me.size(), I64({2}, {0, 1}))));
}

CONFORMANCE_CASE(Gather, RanksMayDifferInAnything) {
  const std::vector<Value> trees = {
      F32({}, {0.5}),
      Iota(DType::kI32, {2, 3}),
      Value(),
      Tagged("Boxes", Dict({{"b", Iota(DType::kF16, {40'000})}, {"a", "x"}})),
      Dict(),
      Tuple({F32({0, 4}), Binary(std::string(20'000, 'b'))})};
  for (size_t first = 0; first < trees.size(); ++first) {
    for (const Op op : {Op::kAllGather, Op::kGather}) {
      CheckCall(me, Rooted(op, static_cast<int>(first) % me.size()),
                [&](int rank) { return trees[(first + rank) % trees.size()]; });
    }
  }
}

CONFORMANCE_CASE(Gather, KeepsEachRanksKeyOrder) {
  CheckCall(me, {.op = Op::kAllGather}, [](int rank) {
    const Value a = F32({2}, {1.0 * rank});
    const Value b = F32({2}, {-1.0 * rank});
    return rank % 2 == 0 ? Dict({{"a", a}, {"b", b}})
                         : Dict({{"b", b}, {"a", a}});
  });
}

CONFORMANCE_CASE(Gather, OneRankChangesBetweenCalls) {
  for (const Op op : {Op::kAllGather, Op::kConcat, Op::kAllToAll}) {
    for (const int64_t rows : {2, 2, 3, 0, 9000, 2}) {
      CheckCall(me, {.op = op}, [&](int rank) {
        return Dict({{"x", Iota(DType::kI32, {rank == me.last() ? rows : 2, 2},
                                rank)}});
      });
    }
  }
}

// With rank r passing `inputs[r]`, both treecomm and the model give the result
// that is written out.
void CheckJoins(Rank& me, const std::vector<Value>& inputs, const Value& result,
                int dim = 0, CallSite site = {}) {
  const Call call = WithInputs({.op = Op::kConcat, .dim = dim}, me.size(),
                               [&](int rank) { return inputs[rank]; });
  const std::string difference = Difference(Expected(call, 0)[0], result);
  me.Expect(difference.empty(), "the model agrees, but " + difference, site);
  CheckCall(me, call, {}, site);
}

CONFORMANCE_CASE(Gather, ConcatJoinsInRankOrder, .min_ranks = 2,
                 .max_ranks = 2) {
  CheckJoins(me, {I64({3}, {1, 2, 3}), I64({1}, {4})}, I64({4}, {1, 2, 3, 4}));
  for (const int dim : {1, -1}) {
    CheckJoins(me, {F32({2, 2}, {1, 2, 4, 5}), F32({2, 1}, {3, 6})},
               F32({2, 3}, {1, 2, 3, 4, 5, 6}), dim);
    CheckJoins(me, {F32({}, {1}), F32({}, {2})}, F32({2}, {1, 2}), dim);
  }
  CheckJoins(me, {F32({0, 4}), F32({0, 4})}, F32({0, 4}));
  CheckJoins(me, {F32({2, 0}), F32({3, 0})}, F32({5, 0}));
  CheckJoins(me,
             {Dict({{"id", "a"}, {"x", F32({1}, {1})}, {"n", 1}}),
              Dict({{"n", 2.5}, {"x", F32({1}, {2})}, {"id", "b"}})},
             Dict({{"id", List({"a", "b"})},
                   {"x", F32({2}, {1, 2})},
                   {"n", List({1, 2.5})}}));
}

CONFORMANCE_CASE(Gather, ConcatSkipsRanksWithNothing, .min_ranks = 2,
                 .max_ranks = 2) {
  const Value rows = Iota(DType::kI32, {3, 2});
  for (const Value& nothing : {F32({0}), Value(), Of(DType::kI32, {0, 2})}) {
    CheckJoins(me, {nothing, rows}, rows);
    CheckJoins(me, {Dict({{"x", rows}}), Dict({{"x", nothing}})},
               Dict({{"x", rows}}));
  }
  CheckJoins(me, {F32({0}), rows}, rows, 1);
  CheckJoins(me, {F32({0}), I64({}, {7})}, I64({1}, {7}));
  const Value tree = Dict({{"z", rows}, {"a", "name"}});
  const Value joined = Dict({{"z", rows}, {"a", List({"name"})}});
  CheckJoins(me, {Value(), tree}, joined);
  CheckJoins(me, {List({Value()}), List({tree})}, List({joined}));
  CheckJoins(me, {Value(), Value()}, Value());
  CheckJoins(me, {Value(), I64({0})}, I64({0}));
  CheckJoins(me, {F32({0}), I64({0})}, F32({0}));
}

CONFORMANCE_CASE(Gather, ConcatTagsALeafAsARankWithRowsDoes) {
  const Value rows = Iota(DType::kI32, {3, 2});
  for (const Value& nothing : {F32({0}), Of(DType::kI32, {0, 2})}) {
    const Tree mine = Tree(me.OnDevice(me.is_last() ? rows : nothing))
                          .WithTag(me.is_last() ? "rows" : "none");
    me.ExpectValue(me.Must(AllGatherConcat(me.comm(), mine)),
                   Tagged("rows", rows));
  }
}

CONFORMANCE_CASE(Gather, ConcatOfOneRanksRowsSharesThem) {
  const Value value = Iota(DType::kF32, {3, 2});
  const Tensor rows = me.OnDevice(value);
  for (const bool copy : {false, true}) {
    const Tree all = me.Must(AllGatherConcat(
        me.comm(), me.is_last() ? Tree(rows) : Tree(), {.copy = copy}));
    me.ExpectValue(all, value);
    me.ExpectEq("results that share their input",
                me.Must(all.as<Tensor>()).data() == rows.data(),
                me.is_last() && !copy);
  }
}

CONFORMANCE_CASE(Gather, AllToAllTransposesTheTrees) {
  const auto tree = [](int from, int to) {
    if ((from + 2 * to) % 5 == 4) return Value();
    return Dict({{absl::StrCat(from, " to ", to),
                  Iota(DType::kI32, {from * to, 3}, 100 * from + to)}});
  };
  std::vector<Tree> mine;
  std::vector<Value> expected;
  for (int peer = 0; peer < me.size(); ++peer) {
    mine.push_back(me.Input(tree(me.rank(), peer)));
    expected.push_back(tree(peer, me.rank()));
  }
  me.ExpectValue(Tree::List(me.Must(AllToAll(me.comm(), mine))),
                 List(expected));
}

}  // namespace
}  // namespace treecomm::model
