#include "treecomm/core/ops/internal/scalars.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/float_mode.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/formats.h"

namespace treecomm::internal {
namespace {

// Calls `visit(format)`. False for a dtype that has none.
template <typename Visit>
bool VisitFormat(DType dtype, Visit visit) {
  switch (dtype) {
#define TC_VISIT_DTYPE(name, ...) \
  case DType::name:               \
    return visit(Element<DType::name>());
    TC_FOR_EACH_FORMAT(TC_VISIT_DTYPE)
#undef TC_VISIT_DTYPE
    default:
      return false;
  }
}

// False if it does not fit.
template <typename Format>
bool Store(const Leaf& number, void* dst) {
  using Value = typename Format::Value;
  using Real = typename Format::Real;
  const std::optional<int64_t> whole = WholeNumber(number);
  typename Format::Stored stored = {};
  if constexpr (std::is_integral_v<Value>) {
    if (!whole || std::cmp_less(*whole, Format::kLowest) ||
        std::cmp_greater(*whole, Format::kHighest)) {
      return false;
    }
    stored = static_cast<Value>(*whole);
  } else {
    const auto* given = number.get_if<double>();
    const double real =
        given != nullptr ? *given : static_cast<double>(whole.value_or(0));
    if (std::isfinite(real) &&
        std::abs(real) > std::numeric_limits<Real>::max())
      return false;
    stored = Format::Store(Value{static_cast<Real>(real)});
    if constexpr (std::is_floating_point_v<Value>) {
      if (std::fpclassify(real) == FP_INFINITE
              ? !std::isinf(Format::Load(stored))
              : std::isfinite(real) && !std::isfinite(Format::Load(stored))) {
        return false;
      }
    }
  }
  std::memcpy(dst, &stored, sizeof stored);
  return true;
}

}  // namespace

std::optional<int64_t> WholeNumber(const Leaf& number) {
  if (const auto* integer = number.get_if<int64_t>()) return *integer;
  if (const auto* truth = number.get_if<bool>()) return *truth ? 1 : 0;
  const double real = *number.get_if<double>();
  if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63)
    return std::nullopt;
  return static_cast<int64_t>(real);
}

absl::StatusOr<Tensor> ScalarOf(const Leaf& number, DType dtype) {
  const DefaultFloatMode mode;
  TC_ASSIGN_OR_RETURN(Tensor scalar, Tensor::Zeros(dtype, {}));
  const auto store = [&](auto format) {
    return Store<decltype(format)>(number, scalar.mutable_data());
  };
  if (HasArithmetic(dtype) ? VisitFormat(dtype, store)
                           : WholeNumber(number) == 0)
    return scalar;
  return absl::InvalidArgumentError(
      absl::StrCat(DTypeName(dtype), " cannot hold ", number.ToString()));
}

absl::StatusOr<Leaf> NumberIn(const Tensor& scalar) {
  Leaf number;
  const auto load = [&]<typename Format>(Format) {
    using Value = typename Format::Value;
    typename Format::Stored stored = {};
    std::memcpy(&stored, scalar.data(), sizeof stored);
    [[maybe_unused]] const Value value = Format::Load(stored);
    if constexpr (std::is_integral_v<Value>) {
      if (std::in_range<int64_t>(value)) number = static_cast<int64_t>(value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      number = value;
    }
    return !number.is_null();
  };
  if (scalar.location().is_host() && VisitFormat(scalar.dtype(), load))
    return number;
  return absl::InvalidArgumentError(
      absl::StrCat("no plain number can hold this ", scalar.ToString()));
}

}  // namespace treecomm::internal
