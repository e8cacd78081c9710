#include "treecomm/core/ops/internal/reduce_values.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "treecomm/core/base/float_mode.h"

namespace treecomm::internal {
namespace {

using Values = absl::Span<const Leaf* const>;

template <typename T>
T NumberOf(const Leaf& leaf) {
  if (const auto* real = leaf.get_if<double>()) return static_cast<T>(*real);
  if (const auto* integer = leaf.get_if<int64_t>())
    return static_cast<T>(*integer);
  return *leaf.get_if<bool>() ? 1 : 0;
}

double Canonical(double value) {
  return std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value;
}

double Mean(Values values, absl::Span<const double> weights) {
  const auto weight_of = [&](size_t rank) {
    return values[rank] == nullptr ? 0 : weights.empty() ? 1 : weights[rank];
  };
  double largest = 0;
  for (size_t rank = 0; rank < values.size(); ++rank) {
    largest = std::max(largest, weight_of(rank));
  }
  double sum = -0.0;  // Adding to it changes nothing, not even a zero's sign.
  double total = 0;
  for (size_t rank = 0; rank < values.size(); ++rank) {
    if (weight_of(rank) == 0) continue;
    const double weight =
        weights.empty() ? 1 : std::ldexp(weights[rank], -std::ilogb(largest));
    sum += weight * NumberOf<double>(*values[rank]);
    total += weight;
  }
  return total == 0 ? std::numeric_limits<double>::quiet_NaN()
                    : Canonical(sum / total);
}

// `Ring` is the type in which T adds and multiplies.
template <typename T, typename Ring>
T Accumulate(Values values, ReduceOp op) {
  std::optional<T> result;
  for (const Leaf* leaf : values) {
    if (leaf == nullptr) continue;
    const T next = NumberOf<T>(*leaf);
    if (!result) {
      result = next;
    } else if (op == ReduceOp::kSum) {
      result =
          static_cast<T>(static_cast<Ring>(*result) + static_cast<Ring>(next));
    } else if (op == ReduceOp::kProd) {
      result =
          static_cast<T>(static_cast<Ring>(*result) * static_cast<Ring>(next));
    } else if (std::isnan(next) ||
               (op == ReduceOp::kMin ? next < *result : next > *result)) {
      result = next;
    }
  }
  return result.value_or(0);
}

template <typename T>
std::optional<Leaf> Common(const Leaf& first, Values values) {
  for (const Leaf* leaf : values) {
    if (leaf != nullptr && *leaf->get_if<T>() != *first.get_if<T>())
      return std::nullopt;
  }
  return first;
}

}  // namespace

Leaf::Kind ReducedKind(Leaf::Kind kind, ReduceOp op) {
  using Kind = Leaf::Kind;
  if (op == ReduceOp::kMean && (kind == Kind::kBool || kind == Kind::kInt)) {
    return Kind::kDouble;
  }
  return op == ReduceOp::kSum && kind == Kind::kBool ? Kind::kInt : kind;
}

std::optional<Leaf> ReduceValues(Values values, ReduceOp op,
                                 absl::Span<const double> weights) {
  const DefaultFloatMode mode;
  const Leaf& first =
      **std::find_if(values.begin(), values.end(),
                     [](const Leaf* leaf) { return leaf != nullptr; });
  switch (ReducedKind(first.kind(), op)) {
    case Leaf::Kind::kDouble:
      return op == ReduceOp::kMean
                 ? Mean(values, weights)
                 : Canonical(Accumulate<double, double>(values, op));
    case Leaf::Kind::kInt:
      return Accumulate<int64_t, uint64_t>(values, op);
    case Leaf::Kind::kBool:
      return Accumulate<int64_t, uint64_t>(values, op) != 0;
    case Leaf::Kind::kString:
      return Common<std::string>(first, values);
    case Leaf::Kind::kBytes:
      return Common<Bytes>(first, values);
    default:
      return first;
  }
}

}  // namespace treecomm::internal
