// Errors after which the communicator is still usable.

#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"

namespace treecomm::model {
namespace {

// The last rank differs from the others in its call, its tree or both.
void ExpectMismatch(Rank& me, const Call& call, const Value& value,
                    const Call& odd_call, const Value& odd_value,
                    Mentions mentions, CallSite site = {}) {
  mentions.push_back(RankName(me.last()));
  const Call& mine = me.is_last() ? odd_call : call;
  const Tree tree = me.Input(me.is_last() ? odd_value : value, kPlainOnDevice);
  mentions.push_back(OpName(mine.op) + " #");
  me.ExpectSharedError(Try(me, mine, tree), kMismatch, mentions, site);
}

// The last rank's own call or tree is bad.
void ExpectRefused(Rank& me, const Call& call, const Call& odd_call,
                   const Tree& odd_tree, absl::StatusCode code,
                   Mentions mentions, CallSite site = {}) {
  mentions.push_back(RankName(me.last()));
  me.ExpectSharedError(me.is_last() ? Try(me, odd_call, odd_tree)
                                    : Try(me, call, Tree::Dict({{"x", 1.0}})),
                       code, mentions, site);
}

CONFORMANCE_CASE(Errors, MessageNamesTheLeafAndTheRanks, .min_ranks = 2) {
  const Value x = F32({});
  const Tree tree = me.Input(
      Dict({{"loss", me.is_last() ? Dict({{"main", x}})
                                  : Dict({{"main", x}, {"aux", x}})}}));
  int64_t numbers[2] = {};
  for (int64_t& number : numbers) {
    const absl::Status status = AllReduce(me.comm(), tree).status();
    const std::string_view message = status.message();
    const size_t first = message.find('#') + 1;
    me.Expect(absl::SimpleAtoi(message.substr(first, message.find(':') - first),
                               &number),
              "the message has the call's number");
    const std::string expected = absl::StrCat(
        "AllReduce #", number, ": ranks disagree at [\"loss\"][\"aux\"]: ",
        RankRange(0, me.last() - 1), me.size() == 2 ? " has" : " have",
        " f32[], rank ", me.last(), " has no such key");
    me.ExpectError(status, kMismatch, {expected});
  }
  me.ExpectEq("the next call's number", numbers[1], numbers[0] + 1);
}

CONFORMANCE_CASE(Errors, DifferentOperations, .min_ranks = 2, .max_ranks = 4) {
  for (const Op op : kCollectives) {
    for (const Op odd : kCollectives) {
      if (op == odd) continue;
      ExpectMismatch(me, {.op = op}, F32({2}), {.op = odd}, F32({2}),
                     {OpName(op), OpName(odd)});
    }
    const Tree tree = me.Input(F32({20'000}), kPlainOnDevice);
    me.ExpectSharedError(
        me.is_last() ? Barrier(me.comm()) : Try(me, {.op = op}, tree),
        kMismatch, {"Barrier", OpName(op)});
    me.ExpectSharedError(
        me.is_last() ? Split(me.comm(), 0).status() : Try(me, {.op = op}, tree),
        kMismatch, {"Split", OpName(op)});
    me.ExpectSharedError(me.is_last() ? TryPrepare(me, {.op = op}, tree)
                                      : Try(me, {.op = op}, tree),
                         kMismatch, {"Prepare" + OpName(op)});
  }
}

CONFORMANCE_CASE(Errors, DifferentOptions, .min_ranks = 2) {
  const Value x = Dict({{"x", F32({2, 2})}, {"y", F32({2, 2})}});
  for (const Op op : {Op::kBroadcast, Op::kReduce, Op::kGather}) {
    ExpectMismatch(me, Rooted(op, 0), x, Rooted(op, me.last()), x, {"root"});
  }
  // Nobody takes itself for the root.
  me.ExpectSharedError(Broadcast(me.comm(), 1, {.root = me.right()}).status(),
                       kMismatch, {"root"});
  ExpectMismatch(me, {.op = Op::kConcat}, x, {.op = Op::kConcat, .dim = 1}, x,
                 {"dim"});
  const Op op = Op::kAllReduce;
  ExpectMismatch(me, {.op = op}, x, {.op = op, .reduce_op = ReduceOp::kMax}, x,
                 {"sum", "max"});
  ExpectMismatch(me, {.op = op}, x, {.op = op, .missing = Missing::kSkip}, x,
                 {"skip"});
  ExpectMismatch(me, {.op = op}, x,
                 {.op = op, .summation = Summation::kDeterministic}, x, {});
  ExpectMismatch(me, {.op = op, .subtree_ops = {{{"x"}, ReduceOp::kMin}}}, x,
                 {.op = op, .subtree_ops = {{{"y"}, ReduceOp::kMin}}}, x,
                 {"min"});
}

struct Disagreement {
  Value usual;
  Value odd;
  Mentions mentions;
};

// Each pair is at ["m"]["x"], beside a leaf that is small or large.
void ExpectMismatches(Rank& me, const Call& call,
                      const std::vector<Disagreement>& pairs,
                      CallSite site = {}) {
  for (const int64_t count : {1, 20'000}) {
    const Value beside = F32({count});
    const auto around = [&](const Value& x) {
      return Dict({{"big", beside}, {"m", Dict({{"x", x}})}});
    };
    for (size_t i = 0; i < pairs.size(); ++i) {
      me.Step(absl::StrCat(OpName(call.op), " pair ", i, " beside ", count));
      Mentions mentions = pairs[i].mentions;
      mentions.push_back("[\"m\"][\"x\"]");
      // What the others pass is known, so a cache could hide the difference.
      me.ExpectOk(Try(me, call, me.Input(around(pairs[i].usual))), site);
      ExpectMismatch(me, call, around(pairs[i].usual), call,
                     around(pairs[i].odd), mentions, site);
    }
  }
}

// Wrong wherever leaves are matched by key.
std::vector<Disagreement> DifferentTrees() {
  return {
      {F32({1}, {0.1}), Of(DType::kBF16, {1}, {0.1}), {"f32[1]", "bf16[1]"}},
      {F32({2, 4}), Of(DType::kI32, {2, 4}), {"f32[2,4]", "i32[2,4]"}},
      {F32({2, 4}), F32({2, 5}), {"f32[2,4]", "f32[2,5]"}},
      {F32({2, 3}), F32({3, 2}), {"f32[2,3]", "f32[3,2]"}},
      {F32({2, 1}), F32({2}), {"f32[2,1]", "f32[2]"}},
      {F32({}), F32({1}), {"f32[]", "f32[1]"}},
      {F32({0, 3}), F32({0, 4}), {"f32[0,3]", "f32[0,4]"}},
      {Of(DType::kF64, {}), "0", {"f64[]"}},
      {F32({1}), List({F32({1})}), {"list"}},
      {List({1}), Tuple({1}), {"list", "tuple"}},
      {List({1}), Dict({{0, 1}}), {"list", "dict"}},
      {Dict(), List(), {"dict", "list"}},
      {List({1, 2}), List({1}), {}},
  };
}

std::vector<Disagreement> DifferentKeys() {
  return {
      {Dict({{"loss", 1}, {"extra", 4}}), Dict({{"loss", 3}}), {"[\"extra\"]"}},
      {Dict({{"loss", 3}}), Dict({{"loss", 1}, {"extra", 4}}), {"[\"extra\"]"}},
      {Dict({{"even", 0.5}}), Dict({{"odd", 0.7}}), {"no such key"}},
      {Dict({{1, 0.5}}), Dict({{"1", 0.5}}), {"no such key"}},
      {Dict({{"a.b", 1}}), Dict({{"a", Dict({{"b", 1}})}}), {"no such key"}},
      {Dict({{"e", Dict()}}), Dict(), {"[\"e\"]"}},
  };
}

CONFORMANCE_CASE(Errors, ReductionOfDifferentTrees, .min_ranks = 2,
                 .max_ranks = 4) {
  const std::vector<Disagreement> values = {
      {F32({2}), F32({3}), {"f32[2]", "f32[3]"}},
      {F32({2}), 1.0, {"f32[2]", "a double"}},
      {"train", "eval", {"train", "eval"}},
      {Binary("a"), Binary("b"), {}},
      {"a", Binary("a"), {}},
  };
  for (const Call& call :
       std::vector<Call>{{.op = Op::kAllReduce, .reduce_op = ReduceOp::kMean},
                         {.op = Op::kReduce},
                         {.op = Op::kAllReduce, .missing = Missing::kSkip}}) {
    ExpectMismatches(me, call, DifferentTrees());
    ExpectMismatches(me, call, values);
    if (call.missing == Missing::kError) {
      ExpectMismatches(me, call, DifferentKeys());
      ExpectMismatches(me, call, {{F32({2}), Value(), {"null"}}});
    }
  }
}

CONFORMANCE_CASE(Errors, ConcatOfDifferentTrees, .min_ranks = 2,
                 .max_ranks = 4) {
  ExpectMismatches(me, {.op = Op::kConcat}, DifferentTrees());
  ExpectMismatches(me, {.op = Op::kConcat}, DifferentKeys());
  ExpectMismatches(me, {.op = Op::kConcat},
                   {{Of(DType::kF64, {}), 0.0, {"f64[]"}}});
}

CONFORMANCE_CASE(Errors, OneShapeAmongThousands, .min_ranks = 2,
                 .max_ranks = 3) {
  Value usual = List(std::vector<Value>(3000, F32({1, 1, 1, 1, 1, 1, 1, 2})));
  Value odd = usual;
  odd.children[2345] = F32({1, 1, 1, 1, 1, 1, 2, 1});
  for (const Op op : {Op::kAllReduce, Op::kConcat}) {
    ExpectMismatch(me, {.op = op}, usual, {.op = op}, odd, {"[2345]"});
  }
}

CONFORMANCE_CASE(Errors, BadTreeOnOneRank) {
  const Tensor real = me.OnDevice(F32({2}));
  const std::vector<std::pair<Tree, Mentions>> trees = {
      {Tree::Dict({{"twice", 1}, {"twice", 2}}), {"twice"}},
      {Tree::List({Tree::Dict()["absent"]}), {"absent"}},
      {Tree::Dict({{"x", Opaque{.type_name = "Socket"}}}),
       {"[\"x\"]", "Socket"}},
      {Tree::Dict({{"x", me.Must(Tensor::Spec(DType::kF32, {2}))}}),
       {"[\"x\"]"}},
      {Tree::Dict(
           {{"x", me.Must(Tensor::Wrap(real.data(), DType::kF32, {2},
                                       {.location = Location::Cuda(99)}))}}),
       {"[\"x\"]", "cuda:99"}},
  };
  for (const Op op : kCollectives) {
    // The root of a gather keeps its own tree, so the bad one is elsewhere.
    const Call call = Rooted(op, op == Op::kBroadcast ? me.last() : 0);
    for (size_t i = 0; i < trees.size(); ++i) {
      me.Step(absl::StrCat(OpName(op), " tree ", i));
      ExpectRefused(me, call, call, trees[i].first, kBadInput, trees[i].second);
    }
  }
}

CONFORMANCE_CASE(Errors, BadOptionOnOneRank, .max_ranks = 4) {
  const Tree x = Tree::Dict({{"x", 1.0}});
  for (const Op op : {Op::kBroadcast, Op::kReduce, Op::kGather}) {
    for (const int root : {-1, me.size()}) {
      ExpectRefused(me, {.op = op}, Rooted(op, root), x, kBadInput,
                    {"root", absl::StrCat(root)});
    }
  }
  for (const Op op : {Op::kAllReduce, Op::kAllGather}) {
    ExpectRefused(me, {.op = op}, {.op = op, .root = 1}, x, kBadInput,
                  {"root"});
  }
  const Call sum = {.op = Op::kAllReduce};
  const Call mean = {.op = Op::kAllReduce, .reduce_op = ReduceOp::kMean};
  const auto weighted = [&](Call call, double weight) {
    call.weights.assign(me.size(), weight);
    return call;
  };
  for (const double weight : {-1.0, std::numeric_limits<double>::infinity(),
                              std::numeric_limits<double>::quiet_NaN()}) {
    ExpectRefused(me, mean, weighted(mean, weight), x, kBadInput, {"weight"});
  }
  ExpectRefused(me, sum, weighted(sum, 2), x, kBadInput, {"weight"});
  ExpectRefused(
      me, sum, {.op = Op::kAllReduce, .subtree_ops = {{{"y"}, ReduceOp::kMax}}},
      x, kBadInput, {"[\"y\"]"});
  ExpectRefused(me, sum,
                {.op = Op::kAllReduce, .reduce_op = static_cast<ReduceOp>(77)},
                x, kBadInput, {});
  for (const int count : {me.size() - 1, me.size() + 1}) {
    const std::vector<Tree> trees(me.is_last() ? count : me.size(), x);
    me.ExpectSharedError(AllToAll(me.comm(), trees).status(), kBadInput,
                         {RankName(me.last())});
  }
}

CONFORMANCE_CASE(Errors, BadOptionOnEveryRank, .max_ranks = 4) {
  me.ExpectSharedError(Broadcast(me.comm(), 1, {.root = me.size()}).status(),
                       kBadInput, {"root"});
  for (const DType dtype : {DType::kC64, DType::kC128}) {
    const Tree tree = me.Input(Dict({{"z", Of(dtype, {2})}}));
    for (const ReduceOp op : {ReduceOp::kMin, ReduceOp::kMax}) {
      me.ExpectSharedError(AllReduce(me.comm(), tree, {.op = op}).status(),
                           kBadInput,
                           {"[\"z\"]", std::string(ReduceOpName(op))});
    }
  }
  const Tree matrix = me.Input(Dict({{"m", F32({2, 2})}}));
  for (const int dim : {2, -3}) {
    me.ExpectSharedError(
        AllGatherConcat(me.comm(), matrix, {.dim = dim}).status(), kBadInput,
        {"[\"m\"]", absl::StrCat("dim ", dim)});
  }
}

Value Nested(int depth) {
  Value value = F32({2}, {1, 2});
  for (int i = 0; i < depth; ++i) {
    Value outer = i % 2 == 0 ? List() : Dict();
    outer.Add(0, std::move(value));
    value = std::move(outer);
  }
  return value;
}

CONFORMANCE_CASE(Limits, Depth, .max_ranks = 3) {
  const Tree too_deep = me.Input(Nested(kMaxDepth + 1));
  for (const Op op : kAllOps) {
    me.Step(OpName(op));
    const Call call = Rooted(op, me.last());
    CheckCall(me, call, [](int) { return Nested(kMaxDepth); });
    if (op == Op::kSendRecv) {
      me.ExpectError(Try(me, call, too_deep), kPastLimit, {"128"});
    } else {
      ExpectRefused(me, call, call, too_deep, kPastLimit, {"128"});
    }
  }
}

CONFORMANCE_CASE(Limits, Dims, .max_ranks = 3) {
  Sizes shape(kMaxDims, 1);
  shape[0] = shape[kMaxDims - 1] = 2;
  for (const Op op : kAllOps) {
    CheckCall(me, {.op = op},
              [&](int rank) { return Iota(DType::kI32, shape, rank); });
  }
}

CONFORMANCE_CASE(Limits, Leaves, .min_ranks = 2, .max_ranks = 2) {
  Tree many;
  if (me.is_last()) {
    const Tree thousand = Tree::List(std::vector<Tree>(1000));
    many = Tree::List(std::vector<Tree>(kMaxLeaves / 1000 + 1, thousand));
  }
  const Call call = {.op = Op::kAllGather};
  ExpectRefused(me, call, call, many, kPastLimit, {"leaves"});
}

CONFORMANCE_CASE(Limits, Metadata, .min_ranks = 2, .max_ranks = 2) {
  const Tree text =
      Leaf(std::string(me.is_last() ? kMaxMetadataBytes + 1 : 0, 'x'));
  me.ExpectSharedError(Broadcast(me.comm(), text, {.root = 1}).status(),
                       kPastLimit, {"rank 1"});
}

CONFORMANCE_CASE(Limits, Payload, .max_ranks = 2) {
  const Tensor one = me.OnDevice(Of(DType::kU8, {1}));
  const Tensor most =
      me.Must(Tensor::Wrap(one.data(), DType::kU8, {kMaxPayloadBytes},
                           {{0}, one.location(), one.owner()}));
  for (const Op op : kCollectives) {
    me.Step(OpName(op));
    const Call call = Rooted(op, me.last());
    ExpectRefused(me, call, call, Tree::List({most, most}), kPastLimit, {});
  }
}

CONFORMANCE_CASE(Limits, PayloadOfAllTrees, .min_ranks = 3, .max_ranks = 3) {
  const Tensor one = me.OnDevice(Of(DType::kU8, {1}));
  const Tree most =
      me.Must(Tensor::Wrap(one.data(), DType::kU8, {kMaxPayloadBytes},
                           {{0}, one.location(), one.owner()}));
  me.ExpectSharedError(AllToAll(me.comm(), {most, most, most}).status(),
                       kPastLimit, {});
}

}  // namespace
}  // namespace treecomm::model
