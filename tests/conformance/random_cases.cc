// Seeded random calls of every operation, in every way to make them, against
// the model.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/tests/conformance/check_call.h"
#include "treecomm/tests/model/generate.h"

namespace treecomm::model {
namespace {

enum class Way { kChecked, kPrepared, kUnchecked };

// An operation that lacks the way is skipped, or else checked as usual.
void CheckRandomCall(Rank& me, int operation, Way way, bool or_checked,
                     uint64_t seed, int64_t large_bytes) {
  const Script::Traits traits = TraitsOf(operation);
  if ((way == Way::kPrepared && !traits.can_prepare) ||
      (way == Way::kUnchecked && !traits.can_skip_check)) {
    if (!or_checked) return;
    way = Way::kChecked;
  }
  const std::string step = absl::StrCat(traits.name, " seed ", seed);
  me.Step(step);
  Random shared(absl::StrCat(step, "/", me.size(), "/", static_cast<int>(way),
                             "/", me.comm().options().staging_bytes));
  const std::shared_ptr<const Script> script = RandomScript(
      operation, me.size(), shared,
      {.large_bytes = shared.Between(large_bytes / 2, large_bytes * 3 / 2),
       .uncheckable = way == Way::kUnchecked,
       .node_by_node = MayAddNodeByNode(me),
       .casts = me.comm().device().can_cast()});
  const Mode mode =
      RandomMode({.out = shared.OneIn(2) ? Out::kSeparate : Out::kNone,
                  .check = way != Way::kUnchecked,
                  .prepared = way == Way::kPrepared},
                 me.random());
  CheckScript(me, script, mode);
  // Again, now that the structure and the shapes are known.
  if (way == Way::kChecked && shared.OneIn(2)) CheckScript(me, script, mode);
}

// Each rank models all ranks, so the most ranks take the first half alone. A
// move has a layout for each leaf, and halves the seeds again.
std::vector<uint64_t> SeedsOf(const Rank& me, int operation) {
  std::vector<uint64_t> seeds = me.seeds();
  if (me.size() > 4) seeds.resize((seeds.size() + 1) / 2);
  if (operation >= std::ssize(kAllOps)) seeds.resize((seeds.size() + 1) / 2);
  return seeds;
}

// Around the 64 KiB at which reductions and messages change their ways.
constexpr int64_t kLarge = 100'000;

// Trees are small, but for every third seed.
void Sweep(Rank& me, Way way) {
  for (int operation = 0; operation < kNumOperations; ++operation) {
    for (const uint64_t seed : SeedsOf(me, operation)) {
      CheckRandomCall(me, operation, way, /*or_checked=*/false, seed,
                      seed % 3 == 2 ? kLarge : 0);
    }
  }
}

CONFORMANCE_CASE(Random, Checked) { Sweep(me, Way::kChecked); }
CONFORMANCE_CASE(Random, Prepared) { Sweep(me, Way::kPrepared); }
CONFORMANCE_CASE(Random, Unchecked) { Sweep(me, Way::kUnchecked); }

// With little staging, chunks end in the middle of strided leaves.
void SweepInChunks(Rank& me) {
  for (int operation = 0; operation < kNumOperations; ++operation) {
    for (const uint64_t seed : SeedsOf(me, operation)) {
      CheckRandomCall(
          me, operation, static_cast<Way>(seed % 3), /*or_checked=*/true, seed,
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
