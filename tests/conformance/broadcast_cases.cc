// Broadcast, and through it every kind of value.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

// From the last rank, which alone knows the tree.
void CheckArrives(Rank& me, const Value& value, CallSite site = {}) {
  CheckCall(
      me, Rooted(Op::kBroadcast, me.last()),
      [&](int rank) { return rank == me.last() ? value : Value(); }, {}, site);
}

CONFORMANCE_CASE(Broadcast, KeysAreNotPaths) {
  CheckArrives(me, Dict({{"a.b", F32({2}, {1, 2})},
                         {"a", Dict({{"b", F32({2}, {3, 4})}})}}));
  CheckArrives(me, Dict({{"a/b", 1},
                         {"", Dict({{"", 2}})},
                         {0, 3},
                         {"0", 4},
                         {-1, 5},
                         {std::string("a\0b", 3), 6},
                         {"a", 7},
                         {std::string(70'000, 'k'), 8}}));
}

CONFORMANCE_CASE(Broadcast, KeepsContainersAndTheirOrder) {
  CheckArrives(me, Dict({{"z", Iota(DType::kF32, {3})},
                         {"empty", Dict()},
                         {"list", List({1, List(), Tuple(), I64({}, {5})})},
                         {"text", "hello"},
                         {"a", Value()},
                         {"tuple", Tuple({Dict(), Value()})}}));
  for (const Value& bare : {Dict(), List(), Tuple(), List({List()})}) {
    CheckArrives(me, bare);
  }
  // Equal but for order, so that a cache might take one for the other.
  CheckArrives(me, Dict({{"x", F32({}, {1})}, {"y", F32({}, {2})}}));
  CheckArrives(me, Dict({{"y", F32({}, {3})}, {"x", F32({}, {4})}}));
}

CONFORMANCE_CASE(Broadcast, KeepsPlainValuesExactly) {
  const std::vector<Value> values = {true,
                                     false,
                                     0,
                                     std::numeric_limits<int64_t>::min(),
                                     std::numeric_limits<int64_t>::max(),
                                     -0.0,
                                     1.0,
                                     -std::numeric_limits<double>::quiet_NaN(),
                                     std::numeric_limits<double>::denorm_min(),
                                     "",
                                     Binary(""),
                                     Binary(std::string("\0\xff\0", 3)),
                                     std::string(200'000, 's')};
  CheckArrives(me, List(values));
  for (const Value& value : values) CheckArrives(me, value);
}

CONFORMANCE_CASE(Broadcast, KeepsTags) {
  for (const char* tag : {"Batch", "Other", ""}) {
    CheckArrives(me, Tagged(tag, Dict({{"p", Tagged("Point", Tuple({1, 2}))},
                                       {"w", Tagged(tag, F32({2}))},
                                       {"e", Tagged("Empty", List())}})));
  }
}

CONFORMANCE_CASE(Broadcast, KeepsShapes) {
  Sizes most(kMaxDims, 1);
  most[0] = most[31] = most[kMaxDims - 1] = 2;
  const std::vector<Sizes> shapes = {
      {3, 0}, {0, 4}, {},   {1, 2, 1, 2, 1, 2},
      {0},    {1},    most, {0, int64_t{1} << 40}};
  Value all = List();
  for (const Sizes& shape : shapes) {
    CheckArrives(me, Iota(DType::kF32, shape));
    all.Add(all.keys.size(), Iota(DType::kI16, shape));
  }
  CheckArrives(me, all);
}

CONFORMANCE_CASE(Broadcast, MovesEveryBitOfEveryDType) {
  const std::string bytes = Iota(DType::kU8, {256}).array.bytes;
  Value all = List();
  for (int d = 0; d < kNumDTypes; ++d) {
    const auto dtype = static_cast<DType>(d);
    // The second half is NaNs with payloads.
    all.Add(d, Array{dtype,
                     {512 / DTypeSize(dtype)},
                     bytes + std::string(256, '\xff')});
  }
  CheckArrives(me, all);
}

CONFORMANCE_CASE(Broadcast, IgnoresWhatOthersPass, .min_ranks = 2) {
  CheckCall(me, {.op = Op::kBroadcast}, [](int rank) {
    return rank == 0 ? Iota(DType::kF32, {6}) : Iota(DType::kI64, {2, 3}, 10);
  });
  CheckCall(me, {.op = Op::kBroadcast},
            [](int rank) { return Iota(DType::kF32, {6}, rank); });
  // Even what could not travel.
  for (const Tree& junk :
       {Tree(Opaque{.type_name = "Socket"}), Tree::Dict()["absent"]}) {
    me.ExpectValue(Broadcast(me.comm(), me.rank() == 0 ? Tree(5) : junk), 5);
  }
}

CONFORMANCE_CASE(Broadcast, NullEndsTheData) {
  CheckCall(me, {.op = Op::kBroadcast}, [](int rank) {
    return rank == 0 ? Value() : Dict({{"previous", F32({4})}});
  });
}

CONFORMANCE_CASE(Broadcast, EachStepHasItsOwnTree) {
  for (int step = 0; step < 6; ++step) {
    const Value images = Dict(
        {{"pixels", Iota(DType::kU8, {step, 3, 4}, step)}, {"step", step}});
    const Value video = Dict(
        {{"frames", Iota(DType::kBF16, {2, step, 3, 4})}, {"fps", 0.5 * step}});
    CheckArrives(me, step % 3 == 1 ? video : images);
  }
  // One key, and another dtype, kind or number of dims under it.
  for (const Value& x :
       {F32({2}, {1}), Of(DType::kI32, {2}, {1}), Value(1), Value(1.0),
        F32({1, 2}, {1}), Value(), F32({2}, {2})}) {
    CheckArrives(me, Dict({{"x", x}}));
  }
}

CONFORMANCE_CASE(Broadcast, EveryRankCanBeTheRoot) {
  for (int root = 0; root < me.size(); ++root) {
    CheckCall(me, Rooted(Op::kBroadcast, root), [](int rank) {
      return Dict({{"w", Iota(DType::kF64, {rank + 1}, rank)}});
    });
  }
}

CONFORMANCE_CASE(Broadcast, StridesOfTheRootAreItsOwn, .max_ranks = 4) {
  constexpr int64_t kSide = 200;
  const Tensor square = me.OnDevice(Iota(DType::kF32, {kSide, kSide}));
  std::vector<double> transposed, reversed, rows;
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    const int64_t row = i / kSide;
    const int64_t column = i % kSide;
    transposed.push_back(static_cast<double>(column * kSide + row));
    reversed.push_back(static_cast<double>((kSide - 1 - row) * kSide + column));
    rows.push_back(static_cast<double>(column));
  }
  const Tree views = Tree::List(
      {me.Must(square.Transpose(0, 1)),
       me.Must(square.Slice(0, kSide - 1, kSide, -1)),
       me.Must(Tensor::Wrap(square.data(), DType::kF32, {kSide, kSide},
                            {{0, 1}, square.location(), square.owner()}))});
  me.ExpectValue(
      Broadcast(me.comm(), me.rank() == 0 ? views : Tree()),
      List({F32({kSide, kSide}, transposed), F32({kSide, kSide}, reversed),
            F32({kSide, kSide}, rows)}));
}

CONFORMANCE_CASE(Broadcast, LeavesMayShareMemory) {
  const Value weight = Iota(DType::kF32, {20'000});
  const Tensor tied = me.OnDevice(weight);
  const Tree tree = Tree::List({tied, tied, me.Must(tied.Slice(0, 1, 2))});
  me.ExpectValue(Broadcast(me.comm(), tree),
                 List({weight, weight, F32({2}, {1, 2})}));
}

CONFORMANCE_CASE(Broadcast, ResultsOutliveInputsAndLaterCalls) {
  std::vector<Tree> results;
  const auto value = [](int step) {
    return List({Iota(DType::kI32, {3}, step),
                 Of(DType::kI16, {step % 2 * 40'000}, {1.0 * step}),
                 absl::StrCat("step ", step)});
  };
  for (int step = 0; step < 6; ++step) {
    results.push_back(me.Must(Broadcast(me.comm(), me.Input(value(step)))));
  }
  for (int step = 0; step < 6; ++step) {
    me.ExpectValue(results[step], value(step));
  }
}

CONFORMANCE_CASE(Broadcast, ToDeviceAndToHostRoundTrip, .max_ranks = 1) {
  for (const uint64_t seed : me.seeds()) {
    me.Step(absl::StrCat("seed ", seed));
    const Value value = RandomTree(me.random());
    const Tree there = me.Must(ToDevice(me.comm(), me.Input(value)));
    const Tree back = me.Must(ToHost(me.comm(), there));
    me.ExpectValue(back, value);
    for (size_t i = 0; i < back.leaves().size(); ++i) {
      const auto* tensor = back.leaves()[i].get_if<Tensor>();
      if (tensor == nullptr) continue;
      me.Expect(tensor->location().is_host(), "ToHost gives host tensors");
      me.Expect(there.leaves()[i].get_if<Tensor>()->location() ==
                    me.comm().location(),
                "ToDevice gives tensors on the device");
    }
  }
}

}  // namespace
}  // namespace treecomm::model
