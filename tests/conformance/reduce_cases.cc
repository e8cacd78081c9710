// AllReduce and Reduce.

#include <cfenv>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Call By(ReduceOp op) { return {.op = Op::kAllReduce, .reduce_op = op}; }

// With rank r passing `inputs[r]`, both treecomm and the model give rank 0 the
// result that is written out.
void CheckGives(Rank& me, Call call, const std::vector<Value>& inputs,
                const Value& result, CallSite site = {}) {
  call = WithInputs(call, me.size(), [&](int rank) { return inputs[rank]; });
  const std::string difference = Difference(Expected(call, 0)[0], result);
  me.Expect(difference.empty(), "the model agrees, but " + difference, site);
  CheckCall(me, call, {}, site);
}

// The same for tensors of one dtype, small and too large for a slot.
void CheckNumbers(Rank& me, const Call& call, DType dtype,
                  const std::vector<double>& inputs, double result,
                  CallSite site = {}) {
  for (const Sizes& shape : {Sizes{}, Sizes{70'000 / DTypeSize(dtype)}}) {
    std::vector<Value> tensors;
    for (const double x : inputs) tensors.push_back(Of(dtype, shape, {x}));
    CheckGives(me, call, tensors,
               Of(ReducedDType(dtype, call.reduce_op), shape, {result}), site);
  }
}

CONFORMANCE_CASE(Reduce, MatchesLeavesByKey, .min_ranks = 2, .max_ranks = 2) {
  CheckGives(me, By(ReduceOp::kMean),
             {Dict({{"a", 1}, {"b", 10}}), Dict({{"b", 30}, {"a", 3}})},
             Dict({{"a", 2.0}, {"b", 20.0}}));
  CheckGives(me, By(ReduceOp::kSum),
             {Dict({{"m", Dict({{1, F32({}, {1})}, {"1", F32({2}, {2})}})}}),
              Dict({{"m", Dict({{"1", F32({2}, {5})}, {1, F32({}, {3})}})}})},
             Dict({{"m", Dict({{1, F32({}, {4})}, {"1", F32({2}, {7})}})}}));
}

CONFORMANCE_CASE(Reduce, SkipsMissingKeys, .min_ranks = 2, .max_ranks = 2) {
  Call skip = By(ReduceOp::kMean);
  skip.missing = Missing::kSkip;
  CheckGives(me, skip, {Dict({{"loss", 1}, {"extra", 4}}), Dict({{"loss", 3}})},
             Dict({{"loss", 2.0}, {"extra", 4.0}}));
  CheckGives(me, skip, {Dict({{"even", 0.5}}), Dict({{"odd", 0.7}})},
             Dict({{"even", 0.5}, {"odd", 0.7}}));
  CheckGives(
      me, skip,
      {Dict({{"z", 1.0}}),
       Dict({{"y", Dict({{"b", "text"}, {"a", List({F32({2}, {3})})}})},
             {"x", Dict()},
             {7, Value()},
             {"z", 2.0}})},
      Dict({{"z", 1.5},
            {7, Value()},
            {"x", Dict()},
            {"y", Dict({{"a", List({F32({2}, {3})})}, {"b", "text"}})}}));
  // Only the weights of the ranks that have a key count for it.
  skip.weights = {1, 3};
  CheckGives(me, skip, {Dict({{"a", 4.0}, {"b", 8.0}}), Dict({{"a", 8.0}})},
             Dict({{"a", 7.0}, {"b", 8.0}}));
  skip.weights = {0, 3};
  CheckGives(me, skip, {Dict({{"a", 4.0}, {"b", 8.0}}), Dict({{"a", 8.0}})},
             Dict({{"a", 8.0}, {"b", kNan}}));
  // A rank that saw no samples, and a subtree that nobody has this time.
  skip.weights = {};
  skip.subtree_ops = {{{"rare"}, ReduceOp::kMax}};
  CheckGives(me, skip, {Dict(), Dict({{"a", 8.0}})}, Dict({{"a", 8.0}}));
}

CONFORMANCE_CASE(Reduce, KeepsIntegersExact, .min_ranks = 2, .max_ranks = 2) {
  const Call sum = By(ReduceOp::kSum);
  CheckNumbers(me, By(ReduceOp::kMean), DType::kI64, {1, 2}, 1.5);
  CheckNumbers(me, By(ReduceOp::kMean), DType::kU8, {255, 254}, 254.5);
  CheckNumbers(me, By(ReduceOp::kMean), DType::kI64, {0x1p62, 0x1p62}, 0x1p62);
  CheckNumbers(me, By(ReduceOp::kMean), DType::kBool, {7, 0}, 0.5);
  CheckNumbers(me, sum, DType::kBool, {1, 2}, 2);
  CheckNumbers(me, sum, DType::kI8, {100, 100}, -56);
  CheckNumbers(me, sum, DType::kI64, {0x1p62, 0x1p62}, -0x1p63);
  CheckNumbers(me, By(ReduceOp::kMax), DType::kU64, {-1, 1}, -1);
  const Value beside =
      Dict({{"n", I64({}, {1001})}, {"h", Of(DType::kBF16, {})}});
  CheckGives(me, sum, {beside, beside},
             Dict({{"n", I64({}, {2002})}, {"h", Of(DType::kBF16, {})}}));
  const Value shorts = Of(DType::kI16, {4}, {-1, 2, 3, -5});
  CheckGives(me, sum, {shorts, shorts}, Of(DType::kI16, {4}, {-2, 4, 6, -10}));
  CheckGives(me, sum, {(int64_t{1} << 60) + 1, 2}, (int64_t{1} << 60) + 3);
}

CONFORMANCE_CASE(Reduce, NarrowFloatsOverflowLast, .min_ranks = 2,
                 .max_ranks = 2) {
  CheckNumbers(me, By(ReduceOp::kMean), DType::kF16, {40'000, 40'000}, 40'000);
  CheckNumbers(me, By(ReduceOp::kSum), DType::kF16, {40'000, 40'000},
               kInfinity);
  CheckNumbers(me, By(ReduceOp::kMean), DType::kF8E4M3FN, {448, 448}, 448);
  CheckNumbers(me, By(ReduceOp::kSum), DType::kF8E4M3FN, {448, 448}, kNan);
}

CONFORMANCE_CASE(Reduce, NarrowFloatsRoundOnce, .min_ranks = 3,
                 .max_ranks = 3) {
  const Call sum = By(ReduceOp::kSum);
  CheckNumbers(me, sum, DType::kBF16, {256, 1, 1}, 258);
  CheckNumbers(me, sum, DType::kF16, {2048, 1, 1}, 2050);
  CheckNumbers(me, sum, DType::kF8E4M3FN, {16, 1, 1}, 18);
  CheckNumbers(me, sum, DType::kF8E5M2, {8, 1, 1}, 10);
}

// The model's formats, against codes worked out from their definitions.
CONFORMANCE_CASE(Reduce, ModelEncodesFloats, .max_ranks = 1) {
  const auto expect = [&](DType dtype, const std::vector<double>& numbers,
                          DType code_type, const std::vector<double>& codes) {
    const Sizes shape = {std::ssize(numbers)};
    me.Expect(Of(dtype, shape, numbers).array.bytes ==
                  Of(code_type, shape, codes).array.bytes,
              absl::StrCat("the codes of ", DTypeName(dtype), " are right"));
  };
  expect(DType::kF16, {1, -2, 65504, 65520, 0x1p-24, 0x1p-25, 2049, 2051, kNan},
         DType::kU16,
         {0x3c00, 0xc000, 0x7bff, 0x7c00, 1, 0, 0x6800, 0x6802, 0x7e00});
  expect(DType::kBF16, {1, 258, -kInfinity, kNan}, DType::kU16,
         {0x3f80, 0x4381, 0xff80, 0x7fc0});
  expect(DType::kF8E4M3FN, {1, 448, 464, -465, 0x1p-9, -0.0}, DType::kU8,
         {0x38, 0x7e, 0x7e, 0x7f, 1, 0x80});
  expect(DType::kF8E5M2, {1, 57344, 61440, kNan}, DType::kU8,
         {0x3c, 0x7b, 0x7c, 0x7e});
  expect(DType::kF32, {0.1}, DType::kU32, {0x3dcccccd});
}

CONFORMANCE_CASE(Reduce, WeighsAMean, .min_ranks = 3, .max_ranks = 3) {
  const double weight = me.rank() == 2 ? 10 : 256;
  const double mean =
      me.Must(me.Must(AllReduce(me.comm(), 0.7 + 0.1 * me.rank(),
                                {.op = ReduceOp::kMean, .weight = weight}))
                  .as<double>());
  me.Expect(mean > 0.752865 && mean < 0.752875, "the mean is 0.75287");

  Call call = By(ReduceOp::kMean);
  call.weights = {std::nullopt, 0, 3};
  CheckNumbers(me, call, DType::kF32, {2, kNan, 6}, 5);
  CheckNumbers(me, call, DType::kBF16, {2, kInfinity, 6}, 5);
  // Only their ratios matter, also past the range of f32.
  for (const double unit : {0x1p1000, 0x1p-1000}) {
    call.weights = {unit, unit, 2 * unit};
    CheckNumbers(me, call, DType::kF32, {2, 4, 7}, 5);
  }
  call.weights = {0, 0, 0};
  CheckNumbers(me, call, DType::kF32, {1, 2, 3}, kNan);
  CheckNumbers(me, call, DType::kI32, {1, 2, 3}, kNan);
  // A weight of zero keeps a rank out of means, not out of sums.
  call.weights = {0, 1, 1};
  call.subtree_ops = {{{"n"}, ReduceOp::kSum}};
  const auto metrics = [](double x, int n) {
    return Dict({{"x", x}, {"n", n}});
  };
  CheckGives(me, call, {metrics(9, 1), metrics(1, 1), metrics(2, 1)},
             metrics(1.5, 3));
}

CONFORMANCE_CASE(Reduce, MinAndMaxPassNanOn, .min_ranks = 3, .max_ranks = 3) {
  for (const ReduceOp op : {ReduceOp::kMin, ReduceOp::kMax}) {
    for (const DType dtype : {DType::kF8E4M3FN, DType::kBF16, DType::kF64}) {
      const auto row = [&](const std::vector<double>& numbers) {
        return Of(dtype, {4}, numbers);
      };
      CheckGives(
          me, By(op),
          {row({kNan, 1, 1, -2}), row({1, kNan, 1, 3}), row({1, 1, -kNan, 1})},
          row({kNan, kNan, kNan, op == ReduceOp::kMin ? -2.0 : 3.0}));
    }
  }
}

CONFORMANCE_CASE(Reduce, PlainValuesStayPlain, .min_ranks = 2, .max_ranks = 2) {
  const std::vector<Value> inputs = {
      List({true, 3, 0.5, "run", Binary("id"), Value()}),
      List({false, -4, 2.0, "run", Binary("id"), Value()})};
  const auto with = [](const Value& flag, const Value& count, double number) {
    return List({flag, count, number, "run", Binary("id"), Value()});
  };
  CheckGives(me, By(ReduceOp::kSum), inputs, with(1, -1, 2.5));
  CheckGives(me, By(ReduceOp::kMean), inputs, with(0.5, -0.5, 1.25));
  CheckGives(me, By(ReduceOp::kMin), inputs, with(false, -4, 0.5));
  CheckGives(me, By(ReduceOp::kMax), inputs, with(true, 3, 2));
  CheckGives(me, By(ReduceOp::kProd), inputs, with(false, -12, 1));
}

CONFORMANCE_CASE(Reduce, LongestPathPicksTheOp, .min_ranks = 2,
                 .max_ranks = 2) {
  const auto tree = [](int a, int b, int c, int d) {
    return Dict({{"n", a}, {"t", Dict({{"n", b}, {"l", List({c, d})}})}});
  };
  Call call = By(ReduceOp::kSum);
  call.subtree_ops = {{{"t", "l", 1}, ReduceOp::kProd},
                      {{"t"}, ReduceOp::kMin},
                      {{"t", "l"}, ReduceOp::kMax}};
  CheckGives(me, call, {tree(2, 2, 2, 2), tree(3, 3, 3, 3)}, tree(5, 2, 3, 6));
}

CONFORMANCE_CASE(Reduce, TagsAreTheCallersOwn) {
  CheckCall(me, By(ReduceOp::kSum), [](int rank) {
    const std::string tag = absl::StrCat("Metrics", rank % 2);
    return Tagged(tag, Dict({{"x", Tagged(tag, F32({}, {1}))}}));
  });
}

// Each op on every dtype that it takes, with `count` elements of each.
Call EveryDTypeAndOp(Op op, int ranks, int64_t count, uint64_t seed) {
  Call call = Rooted(op, ranks / 2);
  for (int o = 0; o < kNumReduceOps; ++o) {
    call.subtree_ops.push_back({{o}, static_cast<ReduceOp>(o)});
  }
  Random shared(seed);
  return WithInputs(call, ranks, [&](int) {
    Value tree = List();
    for (int o = 0; o < kNumReduceOps; ++o) {
      Value leaves = Dict();
      for (int d = 0; d < kNumDTypes; ++d) {
        const auto dtype = static_cast<DType>(d);
        if (!CanReduce(dtype, static_cast<ReduceOp>(o))) continue;
        leaves.Add(DTypeName(dtype), RandomArray(dtype, {count}, shared));
      }
      tree.Add(o, std::move(leaves));
    }
    return tree;
  });
}

CONFORMANCE_CASE(Reduce, EveryDTypeAndOp) {
  uint64_t seed = me.seeds()[0];
  for (const Op op : {Op::kAllReduce, Op::kReduce}) {
    // In a slot, within 64 KiB, and past that.
    for (const int64_t count : {1, 150, 211}) {
      me.Step(absl::StrCat(OpName(op), " of ", count));
      Call call = EveryDTypeAndOp(op, me.size(), count, ++seed);
      CheckCall(me, call);
      if (op == Op::kReduce) continue;
      for (int r = 0; r < me.size(); ++r)
        call.weights.emplace_back(r % 3 * 0.3);
      CheckCall(me, call, {.out = Out::kInPlace});
    }
  }
}

CONFORMANCE_CASE(Reduce, EachSummationKeepsItsPromise, .min_ranks = 3,
                 .max_ranks = 4) {
  for (const Summation summation :
       {Summation::kDefault, Summation::kDeterministic, Summation::kFastHalves,
        Summation::kAnyOrder}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      // The last size that is in rank order whatever the option, and the next.
      for (const int more : {0, 1}) {
        me.Step(absl::StrCat("summation ", static_cast<int>(summation), " ",
                             DTypeName(dtype), " ", more));
        const int64_t count = 65536 / DTypeSize(dtype) + more;
        CheckCall(me, {.op = Op::kAllReduce, .summation = summation},
                  [&](int rank) {
                    Random random(rank);
                    std::vector<double> numbers(101);
                    for (double& x : numbers) x = random.Fraction() - 0.5;
                    return Of(dtype, {count}, numbers);
                  });
      }
    }
  }
}

CONFORMANCE_CASE(Reduce, OnlyTheRootGetsAResult) {
  for (int root = 0; root < me.size(); ++root) {
    CheckCall(me, Rooted(Op::kReduce, root), [](int rank) {
      return Dict({{"x", Iota(DType::kI32, {3}, rank)}, {"n", rank}});
    });
  }
}

CONFORMANCE_CASE(Reduce, NothingToAdd) {
  for (const Value& value : {Value(), Dict(), Value("text"),
                             List({F32({0}), I64({3, 0}), Tuple()})}) {
    CheckCall(me, By(ReduceOp::kMean), [&](int) { return value; });
  }
}

// Each payload fits its slot, but the union for every rank passes the bound.
CONFORMANCE_CASE(Reduce, KeysOfEachRanksOwn, .min_ranks = 4,
                 .staging_bytes = 4096) {
  CheckCall(me, {.op = Op::kAllReduce, .missing = Missing::kSkip},
            [](int rank) {
              return Dict(
                  {{absl::StrCat("r", rank), Iota(DType::kF32, {100}, rank)}});
            });
}

CONFORMANCE_CASE(Reduce, PlainNumbersIgnoreTheRoundingMode, .min_ranks = 2,
                 .max_ranks = 2) {
  const Tree mine = me.rank() == 0 ? 1.0 : 1e-30;
  if (me.rank() == 0) std::fesetround(FE_UPWARD);
  const absl::StatusOr<Tree> sum = AllReduce(me.comm(), mine);
  std::fesetround(FE_TONEAREST);
  me.ExpectValue(sum, 1.0);
}

}  // namespace
}  // namespace treecomm::model
