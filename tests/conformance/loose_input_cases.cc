// Input that differs between ranks in harmless ways, and outs with ties.

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/harness.h"

namespace treecomm::model {
namespace {

CONFORMANCE_CASE(Reduce, PromotesNumbers, .min_ranks = 2, .max_ranks = 3) {
  const Value mine =
      me.rank() == 0
          ? Dict({{"a", 0}, {"b", 1.0}, {"c", true}})
          : Dict({{"a", 2.5}, {"b", Of(DType::kBF16, {}, {2})}, {"c", 2}});
  for (const Missing missing : {Missing::kError, Missing::kSkip}) {
    me.ExpectValue(AllReduce(me.comm(), me.Input(mine), {.missing = missing}),
                   Dict({{"a", 2.5 * me.last()},
                         {"b", Of(DType::kBF16, {}, {1.0 + 2 * me.last()})},
                         {"c", 1 + 2 * me.last()}}));
  }
  const Value unfit = me.rank() == 0 ? Value(300) : Of(DType::kU8, {}, {1});
  me.ExpectSharedError(AllReduce(me.comm(), me.Input(unfit)).status(),
                       kBadInput, {"rank 0", "u8 cannot hold 300"});
}

CONFORMANCE_CASE(Reduce, SkipsNullsAndWeighsSubtrees, .min_ranks = 2,
                 .max_ranks = 2) {
  for (const int64_t count : {1, 4'000, 200'000}) {
    me.Step(absl::StrCat(count, " elements"));
    const auto filled = [&](double x) { return Of(DType::kF32, {count}, {x}); };
    const Value x = filled(4.0 * me.rank());
    const Tree mine = me.Input(
        Dict({{"a", x}, {"b", x}, {"c", me.rank() == 0 ? Value() : x}}));
    me.ExpectValue(
        AllReduce(me.comm(), mine,
                  {.op = ReduceOp::kMean,
                   .weight = me.rank() == 0 ? 3 : 1,
                   .missing = Missing::kSkip,
                   .subtree_weights = {{{"b"}, me.rank() == 0 ? 1.0 : 3.0}}}),
        Dict({{"a", filled(1)}, {"b", filled(3)}, {"c", filled(4)}}));
  }
}

CONFORMANCE_CASE(Broadcast, FillsTiedOuts, .min_ranks = 2, .max_ranks = 4) {
  for (const int64_t count : {3, 100'000}) {
    me.Step(absl::StrCat(count, " elements"));
    const auto filled = [&](double x) { return Of(DType::kF32, {count}, {x}); };
    const auto state = [&](bool ties_first, bool ties_last) {
      const Tensor middle = me.OnDevice(filled(me.rank()));
      return Tree::List({ties_first ? middle : me.OnDevice(filled(me.rank())),
                         middle,
                         ties_last ? middle : me.OnDevice(filled(me.rank()))});
    };
    const Tree mine = state(me.rank() % 2 == 0, me.rank() < 2);
    me.ExpectValue(Broadcast(me.comm(), mine, {.out = &mine}),
                   List({filled(0), filled(0), filled(0)}));
    const Tree other = state(me.is_last(), false);
    me.ExpectSharedError(
        Broadcast(me.comm(), other, {.out = &other}).status(), kMismatch,
        {absl::StrCat("out of rank ", me.last()), "[0] and [1]"});
    const Value own = filled(me.rank());
    me.ExpectValue(other, List({own, own, own}));
  }
}

}  // namespace
}  // namespace treecomm::model
