// The notation of layouts and shapes. Each input goes to all of its parsers.

#include "treecomm/explain/notation.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/assignment.h"
#include "treecomm/explain/tensor_notation.h"
#include "treecomm/tests/fuzz/target.h"

namespace treecomm::fuzz {
namespace {

using model::Random;

const Tree& Tensors() {
  static const Tree* const kTree = new Tree(Tree::Dict({
      {"weight", *Tensor::Spec(DType::kBF16, {6, 5})},
      {"layers", Tree::List({*Tensor::Spec(DType::kF32, {6, 0, 3}), 7})},
  }));
  return *kTree;
}

// One that suits both tensors.
std::string RandomLayout(Random& random) {
  if (random.OneIn(8)) return "a=2,b=3:S0,S(0,balanced) order(0:b,0)";
  if (random.OneIn(8)) return "3@5,0–1:Shard(dim=0, sizes=[1, 0, 5])";
  const bool named = random.OneIn(2);
  std::vector<std::string> dims, placements;
  int size = 1;
  for (int m = random.Below(3); m >= 0; --m) {
    const int length = 1 + random.Below(4);
    size *= length;
    dims.push_back(named ? absl::StrCat("m", m, "=", length)
                         : absl::StrCat(length));
    placements.emplace_back(
        random.Pick({"R", "Replicate()", "S0", "s-1", "S(1)", "P", "P(avg)",
                     "Partial('sum')"}));
  }
  const std::string list = absl::StrJoin(placements, random.Pick({",", " , "}));
  std::string text = absl::StrJoin(dims, random.Pick({"x", ",", " × "}));
  if (random.OneIn(3)) absl::StrAppend(&text, "@8-", 7 + size);
  return absl::StrCat(text, ":", random.OneIn(4) ? "[" + list + "]" : list);
}

std::string Generate(Random& random) {
  if (random.OneIn(6)) {
    return random.Pick({"32*bf16[4096, 1024]", "4x0x3", "float8_e5m2(3,)",
                        "fp16[]", "64MiB", "'4 K'"});
  }
  std::string text = RandomLayout(random);
  if (random.OneIn(2)) return text;
  text += random.Pick({" if ndim>=3", " if ndim==2 and name=w*", " if ndim<2",
                       " if name='*.[0-5]'"});
  return absl::StrCat(text, "; ", RandomLayout(random));
}

// An error is short, and has a mark under its copy of the text.
absl::Status CheckError(const absl::Status& status) {
  if (status.ok()) return status;
  TC_PROPERTY(absl::IsInvalidArgument(status));
  const std::vector<std::string_view> lines =
      absl::StrSplit(status.message(), '\n');
  TC_PROPERTY(lines.size() == 3 || lines.size() == 4);
  TC_PROPERTY(lines[1].size() < 140);
  TC_PROPERTY(std::count(lines[2].begin(), lines[2].end(), '^') == 1);
  TC_PROPERTY(lines[2].size() <= lines[1].size() + 1);
  return absl::OkStatus();
}

absl::StatusOr<bool> Check(std::string_view input) {
  const absl::StatusOr<Layout> layout = explain::ParseLayout(input);
  TC_RETURN_IF_ERROR(CheckError(layout.status()));
  if (layout.ok()) {
    TC_PROPERTY(layout->status().ok());
    const absl::StatusOr<Layout> again =
        explain::ParseLayout(explain::FormatLayout(*layout));
    TC_PROPERTY(again.ok() && *again == *layout);
    TC_PROPERTY(again->mesh().names() == layout->mesh().names());
  }

  // The core accepts whatever the notation does, and every tensor has a layout.
  const absl::StatusOr<Layouts> layouts =
      explain::ParseLayouts(input, Tensors());
  TC_RETURN_IF_ERROR(CheckError(layouts.status()));
  if (layouts.ok()) {
    const auto assignment = internal::Assignment::Of(
        Tensors(), *layouts, *layouts, explain::kMaxRanks);
    TC_PROPERTY(assignment.ok() && assignment->leaves[0] &&
                assignment->leaves[1]);
  }

  const absl::StatusOr<explain::Specs> specs = explain::ParseSpecs(input);
  TC_RETURN_IF_ERROR(CheckError(specs.status()));
  if (specs.ok()) {
    TC_PROPERTY(specs->count >= 1 && specs->count <= kMaxLeaves);
    const auto again = explain::ParseSpecs(specs->spec.ToString());
    TC_PROPERTY(again.ok() && again->spec.ToString() == specs->spec.ToString());
  }

  const absl::StatusOr<int64_t> bytes = explain::ParseBytes(input);
  TC_RETURN_IF_ERROR(CheckError(bytes.status()));
  TC_PROPERTY(!bytes.ok() || (*bytes >= 0 && *bytes <= kMaxPayloadBytes));
  return layouts.ok() || specs.ok() || bytes.ok();
}

}  // namespace

const Target kNotation = {Generate, Check};

}  // namespace treecomm::fuzz
