// Seeded random calls of every operation, in every way to make them, against
// the model.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

enum class Way { kChecked, kPrepared, kUnchecked };

void CheckRandomCall(Rank& me, Op op, Way way, uint64_t seed,
                     int64_t large_bytes) {
  const std::string step = absl::StrCat(OpName(op), " seed ", seed);
  me.Step(step);
  Random shared(absl::StrCat(step, "/", me.size(), "/", static_cast<int>(way),
                             "/", me.comm().options().staging_bytes));
  const Call call = RandomCall(
      op, me.size(), shared,
      {.large_bytes = shared.Between(large_bytes / 2, large_bytes * 3 / 2),
       .uncheckable = way == Way::kUnchecked});
  Mode mode = {.copy = me.random().OneIn(3),
               .check = way != Way::kUnchecked,
               .prepared = way == Way::kPrepared};
  if (shared.OneIn(2)) {
    mode.out = me.random().Pick({Out::kNone, Out::kSeparate, Out::kInPlace});
  }
  const bool needs_out =
      op == Op::kAllGather || (op == Op::kBroadcast && me.rank() != call.root);
  if (!mode.check && needs_out && mode.out == Out::kNone) {
    mode.out = Out::kSeparate;
  }
  // Contiguous tensors take paths of their own, straight to the transport.
  mode.place.strided = !me.random().OneIn(4);
  CheckCall(me, call, mode);
  // Again, now that the structure and the shapes are known.
  if (way == Way::kChecked && shared.OneIn(2)) CheckCall(me, call, mode);
}

// Each rank models all ranks, so the most ranks take the first half alone.
std::vector<uint64_t> SeedsOf(const Rank& me) {
  std::vector<uint64_t> seeds = me.seeds();
  if (me.size() > 4) seeds.resize((seeds.size() + 1) / 2);
  return seeds;
}

// Trees are small, but for every third seed, whose are around `large_bytes`.
void Sweep(Rank& me, Way way, int64_t small_bytes, int64_t large_bytes) {
  for (const uint64_t seed : SeedsOf(me)) {
    for (const Op op : kAllOps) {
      if (way == Way::kUnchecked && !CanSkipCheck(op)) continue;
      CheckRandomCall(me, op, way, seed,
                      seed % 3 == 2 ? large_bytes : small_bytes);
    }
  }
}

// Around the 64 KiB at which reductions and messages change their ways.
constexpr int64_t kLarge = 100'000;

CONFORMANCE_CASE(Random, Checked) { Sweep(me, Way::kChecked, 0, kLarge); }
CONFORMANCE_CASE(Random, Prepared) { Sweep(me, Way::kPrepared, 0, kLarge); }
CONFORMANCE_CASE(Random, Unchecked) { Sweep(me, Way::kUnchecked, 0, kLarge); }

// With little staging, chunks end in the middle of strided leaves.
void SweepInChunks(Rank& me) {
  for (const uint64_t seed : SeedsOf(me)) {
    for (const Op op : kAllOps) {
      Way way = static_cast<Way>(seed % 3);
      if (way == Way::kUnchecked && !CanSkipCheck(op)) way = Way::kChecked;
      CheckRandomCall(
          me, op, way, seed,
          seed % 4 == 3 ? kLarge : me.comm().options().staging_bytes * 2);
    }
  }
}

CONFORMANCE_CASE(Random, LeastStaging, .staging_bytes = 4096) {
  SweepInChunks(me);
}

CONFORMANCE_CASE(Random, OddStaging, .min_ranks = 2, .max_ranks = 3,
                 .staging_bytes = 30'011) {
  SweepInChunks(me);
}

}  // namespace
}  // namespace treecomm::model
