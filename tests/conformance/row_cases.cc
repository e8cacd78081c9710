// Lists of rows, interleaving, length and padding.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/harness.h"

namespace treecomm::model {
namespace {

// An f32 [rows, width] in which row i is `numbers[i]` in its first
// `used(number)` columns, and then -1.
template <typename Used>
Value Matrix(const std::vector<int>& numbers, int64_t width, Used used) {
  std::vector<double> elements;
  for (const int number : numbers) {
    elements.insert(elements.end(), used(number), number);
    elements.insert(elements.end(), width - used(number), -1);
  }
  return Of(DType::kF32, {std::ssize(numbers), width}, elements);
}

Value Batch(const std::vector<int>& numbers, int64_t width) {
  Value entries = List();
  for (const int number : numbers) {
    entries.Add(static_cast<int64_t>(entries.children.size()),
                Dict({{"text", absl::StrCat("row ", number)},
                      {"crop", Iota(DType::kI16, {number * width})}}));
  }
  return Dict({{"x", Matrix(numbers, width, [&](int) { return width; })},
               {"entries", entries}});
}

std::vector<int> Numbers(int first, int end, int step = 1) {
  std::vector<int> numbers;
  for (int i = first; i < end; i += step) numbers.push_back(i);
  return numbers;
}

CONFORMANCE_CASE(Rows, UndoesAPaddedSampler, .max_ranks = 4) {
  const int length = 2 * me.size() + 1;
  for (const int64_t width : {3, 6'000}) {
    me.Step(absl::StrCat("width ", width));
    const Tree mine =
        me.Input(Batch(Numbers(me.rank(), 3 * me.size(), me.size()), width));
    me.ExpectValue(AllGatherConcat(me.comm(), mine,
                                   {.lists = Lists::kRows,
                                    .order = ConcatOrder::kInterleaved,
                                    .length = length}),
                   Batch(Numbers(0, length), width));
  }
}

CONFORMANCE_CASE(Rows, PaddingDoesNotTravel, .min_ranks = 2, .max_ranks = 4) {
  for (const int64_t unit : {2, 20'000}) {
    me.Step(absl::StrCat("unit ", unit));
    const auto used = [&](int number) { return (number / 2 + 1) * unit; };
    const Tree mine = me.Input(
        Matrix({2 * me.rank(), 2 * me.rank() + 1}, used(2 * me.rank()), used));
    const int64_t before = me.comm().stats().bytes_received;
    const absl::StatusOr<Tree> all =
        AllGatherConcat(me.comm(), mine, {.pad = -1});
    const int64_t others = me.size() * (me.size() + 1) / 2 - (me.rank() + 1);
    if (unit > 2)
      me.ExpectEq("bytes", me.comm().stats().bytes_received - before,
                  others * unit * 8);
    me.ExpectValue(all,
                   Matrix(Numbers(0, 2 * me.size()), me.size() * unit, used));
  }
}

CONFORMANCE_CASE(Rows, ListsAreSplitAndJoinedWithTheTensors, .max_ranks = 4) {
  const Value whole = Batch(Numbers(0, 5), 700);
  const DispatchOptions options = {.order = SequenceOrder::kInterleaved,
                                   .lists = Lists::kRows};
  for (const auto operation : {Dispatch, Scatter}) {
    const absl::StatusOr<Dispatched> part =
        operation(me.comm(), me.Input(whole), options, {});
    if (!me.ExpectOk(part.status())) continue;
    me.ExpectValue(part->local, Batch(Numbers(me.rank(), 5, me.size()), 700));
    me.ExpectValue(Undispatch(me.comm(), part->local, part->split,
                              {.lists = Lists::kRows}),
                   whole);
  }
}

CONFORMANCE_CASE(Rows, TooFewRowsAreAnError, .min_ranks = 2, .max_ranks = 2) {
  const Tree mine =
      me.Input(Dict({{"x", Iota(DType::kF32, {1 + 2 * me.rank()})}}));
  me.ExpectSharedError(AllGatherConcat(me.comm(), mine, {.length = 5}).status(),
                       kMismatch, {R"(["x"])", "5 rows"});
  me.ExpectSharedError(
      AllGatherConcat(me.comm(), mine, {.order = ConcatOrder::kInterleaved})
          .status(),
      kMismatch, {"4 interleaved rows"});
}

}  // namespace
}  // namespace treecomm::model
