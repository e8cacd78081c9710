#include "treecomm/explain/tensor_notation.h"

#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/explain/scanner.h"

namespace treecomm::explain {
namespace {

// Also by PyTorch's names.
std::optional<DType> DTypeNamed(std::string_view name) {
  static constexpr std::string_view kLongNames[kNumDTypes] = {
      "bool",
      "int8",
      "int16",
      "int32",
      "int64",
      "uint8",
      "uint16",
      "uint32",
      "uint64",
      "float8_e4m3fn",
      "float8_e5m2",
      "float16",
      "bfloat16",
      "float32",
      "float64",
      "complex64",
      "complex128",
      "float8_e4m3fnuz",
      "float8_e5m2fnuz",
      "float8_e8m0fnu",
      "float4_e2m1fn_x2"};
  if (absl::StartsWithIgnoreCase(name, "fp") && name.size() <= 12) {
    return DTypeNamed(absl::StrCat("f", name.substr(2)));
  }
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (absl::EqualsIgnoreCase(name, DTypeName(dtype)) ||
        absl::EqualsIgnoreCase(name, kLongNames[i])) {
      return dtype;
    }
  }
  return std::nullopt;
}

// [4, 8] or 4x8
absl::StatusOr<Dims> ReadShape(Scanner& in) {
  const std::string_view closing = in.TakeOpening();
  Dims shape;
  while (closing.empty() || !in.Take({closing})) {
    if (shape.size() == kMaxDims) {
      return in.Expected(absl::StrCat("at most ", kMaxDims, " dims"));
    }
    TC_ASSIGN_OR_RETURN(const int64_t size,
                        in.Number("a size", 0, kMaxPayloadBytes));
    shape.push_back(size);
    if (closing.empty() ? in.TakeTimes() : in.Take({","})) continue;
    if (closing.empty() || in.Take({closing})) break;
    return in.Expected(absl::StrCat("',' or '", closing, "'"));
  }
  return shape;
}

}  // namespace

absl::StatusOr<Specs> ParseSpecs(std::string_view text) {
  TC_ASSIGN_OR_RETURN(Scanner in, Scanner::Of(text));
  int64_t count = 1;
  size_t begin = in.Here();
  const bool counted =
      !in.TakeWhile(absl::ascii_isdigit).empty() && in.Take({"*"});
  in.Rewind(begin);
  if (counted) {
    TC_ASSIGN_OR_RETURN(count, in.Number("a count", 1, kMaxLeaves));
    in.Take({"*"});
    // 4096*1024 is more likely a shape than 4096 tensors.
    if (in.AtDigit())
      return in.Expected("a dtype, as in 8*f32[4]; a shape is 8x4");
  }
  begin = in.Here();
  std::optional<DType> dtype = DType::kF32;
  const bool is_pasted = in.Take({"torch.Size("});
  if (const std::string_view name = in.TakeName(); !name.empty()) {
    dtype = DTypeNamed(name);
    if (!dtype) {
      return in.Error(in.Since(begin),
                      "expected a dtype, such as f32, bf16 or i64");
    }
  }
  TC_ASSIGN_OR_RETURN(const Dims shape, ReadShape(in));
  if (is_pasted) TC_RETURN_IF_ERROR(in.Expect(")"));
  if (!in.AtEnd())
    return in.Expected("the end of a shape, such as 4x8 or bf16[4,8]");
  absl::StatusOr<Tensor> spec = Tensor::Spec(*dtype, shape);
  if (!spec.ok()) return in.Error(in.Since(begin), spec.status().message());
  return Specs{*std::move(spec), count};
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  TC_ASSIGN_OR_RETURN(Scanner in, Scanner::Of(text));
  TC_ASSIGN_OR_RETURN(const int64_t count,
                      in.Number("a size", 0, kMaxPayloadBytes));
  const int shift = in.TakeWord({"KiB", "K"})   ? 10
                    : in.TakeWord({"MiB", "M"}) ? 20
                    : in.TakeWord({"GiB", "G"}) ? 30
                                                : 0;
  if (shift == 0) in.TakeWord({"B"});
  if (!in.AtEnd()) return in.Expected("a whole number of B, KiB, MiB or GiB");
  if (count <= kMaxPayloadBytes >> shift) return count << shift;
  return in.Error(in.Since(0),
                  absl::StrCat("a size must be at most ", kMaxPayloadBytes));
}

}  // namespace treecomm::explain
