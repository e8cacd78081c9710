#include "treecomm/tests/model/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace treecomm::model {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A binary floating-point format.
struct Format {
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const {
    return uint64_t{1} << (exponent_bits + fraction_bits);
  }
  uint64_t one_fraction() const { return uint64_t{1} << fraction_bits; }
  // The code after the largest finite one: infinity, or else the only NaN.
  uint64_t overflow() const {
    return sign() - (has_infinity ? one_fraction() : 1);
  }
  uint64_t nan() const { return overflow() | one_fraction() / 2; }

  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;
};

Format FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3FN:
      return {4, 3, false};
    case DType::kF8E5M2:
      return {5, 2};
    case DType::kF16:
      return {5, 10};
    case DType::kBF16:
      return {8, 7};
    case DType::kF32:
      return {8, 23};
    default:
      return {11, 52};
  }
}

double Decode(Format format, uint64_t bits) {
  const uint64_t code = bits & (format.sign() - 1);
  double magnitude = kInfinity;
  if (code < format.overflow()) {
    const int exponent = static_cast<int>(code >> format.fraction_bits);
    const uint64_t digits = (code & (format.one_fraction() - 1)) +
                            (exponent == 0 ? 0 : format.one_fraction());
    magnitude = std::ldexp(
        static_cast<double>(digits),
        std::max(exponent, 1) - format.bias() - format.fraction_bits);
  } else if (code > format.overflow() || !format.has_infinity) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return code == bits ? magnitude : -magnitude;
}

uint64_t Encode(Format format, double number) {
  if (std::isnan(number)) return format.nan();
  const uint64_t sign = std::signbit(number) ? format.sign() : 0;
  if (number == 0) return sign;
  uint64_t code = format.overflow();
  if (const int top = std::ilogb(number); top <= format.bias() + 1) {
    // Codes count up through the numbers, so a carry needs no special case.
    const int exponent = std::max(top, 1 - format.bias());
    const double digits = std::nearbyint(
        std::ldexp(std::abs(number), format.fraction_bits - exponent));
    code =
        std::min(code, (exponent + format.bias() - 1) * format.one_fraction() +
                           static_cast<uint64_t>(digits));
  }
  return code == format.nan() ? code : sign | code;
}

bool IsSigned(DType dtype) {
  return dtype >= DType::kI8 && dtype <= DType::kI64;
}

// A signed integer is extended, and a bool is 0 or 1.
uint64_t LoadBits(const Array& array, int64_t part) {
  const int64_t size = DTypeSize(PartType(array.dtype));
  uint64_t bits = 0;
  std::memcpy(&bits, array.bytes.data() + part * size, size);
  if (array.dtype == DType::kBool) return bits != 0;
  if (!IsSigned(array.dtype)) return bits;
  const int64_t unused = 64 - 8 * size;
  return static_cast<int64_t>(bits << unused) >> unused;
}

void StoreBits(Array& array, int64_t part, uint64_t bits) {
  const int64_t size = DTypeSize(PartType(array.dtype));
  std::memcpy(array.bytes.data() + part * size, &bits, size);
}

uint64_t ReduceIntegers(ReduceOp op, const std::vector<Term>& terms,
                        int64_t part) {
  const bool is_signed = IsSigned(terms[0].array->dtype);
  uint64_t total = LoadBits(*terms[0].array, part);
  for (size_t t = 1; t < terms.size(); ++t) {
    const uint64_t next = LoadBits(*terms[t].array, part);
    const bool smaller =
        is_signed ? static_cast<int64_t>(next) < static_cast<int64_t>(total)
                  : next < total;
    if (op == ReduceOp::kSum) {
      total += next;
    } else if (op == ReduceOp::kProd) {
      total *= next;
    } else if (smaller == (op == ReduceOp::kMin)) {
      total = next;
    }
  }
  return total;
}

template <typename Real>
Real Mean(const std::vector<Term>& terms, int64_t part) {
  // Weights are first scaled by a power of two, to a largest one in [1, 2).
  double largest = 0;
  for (const Term& term : terms) largest = std::max(largest, term.weight);
  const int shift = largest == 0 || largest == 1 ? 0 : -std::ilogb(largest);
  Real total = 0;
  double weights = 0;
  for (const Term& term : terms) {
    if (term.weight == 0) continue;
    const double weight =
        shift == 0 ? term.weight : std::ldexp(term.weight, shift);
    const Real next =
        static_cast<Real>(weight) * static_cast<Real>(Load(*term.array, part));
    total = weights == 0 ? next : total + next;
    weights += weight;
  }
  if (weights == 0) return std::numeric_limits<Real>::quiet_NaN();
  return total / static_cast<Real>(weights);
}

template <typename Real>
Real ComplexProduct(const std::vector<Term>& terms, int64_t part) {
  const int64_t real = part - part % 2;
  Real a = static_cast<Real>(Load(*terms[0].array, real));
  Real b = static_cast<Real>(Load(*terms[0].array, real + 1));
  for (size_t t = 1; t < terms.size(); ++t) {
    const Real c = static_cast<Real>(Load(*terms[t].array, real));
    const Real d = static_cast<Real>(Load(*terms[t].array, real + 1));
    b = std::exchange(a, a * c - b * d) * d + b * c;
  }
  return part == real ? a : b;
}

template <typename Real>
Real ReduceReals(ReduceOp op, const std::vector<Term>& terms, int64_t part) {
  if (op == ReduceOp::kMean) return Mean<Real>(terms, part);
  if (op == ReduceOp::kProd && IsComplex(terms[0].array->dtype)) {
    return ComplexProduct<Real>(terms, part);
  }
  Real total = static_cast<Real>(Load(*terms[0].array, part));
  for (size_t t = 1; t < terms.size(); ++t) {
    const Real next = static_cast<Real>(Load(*terms[t].array, part));
    if (op == ReduceOp::kSum) {
      total += next;
    } else if (op == ReduceOp::kProd) {
      total *= next;
    } else if (std::isnan(next) ||
               (op == ReduceOp::kMin ? next < total : next > total)) {
      total = next;
    }
  }
  return total;
}

}  // namespace

Array Zeros(DType dtype, Sizes shape) {
  Array array = {dtype, std::move(shape)};
  array.bytes.resize(array.count() * DTypeSize(dtype));
  return array;
}

DType PartType(DType dtype) {
  if (dtype == DType::kC64) return DType::kF32;
  return dtype == DType::kC128 ? DType::kF64 : dtype;
}

int64_t NumParts(const Array& array) {
  return std::ssize(array.bytes) / DTypeSize(PartType(array.dtype));
}

double Load(const Array& array, int64_t part) {
  const DType dtype = PartType(array.dtype);
  const uint64_t bits = LoadBits(array, part);
  if (dtype == DType::kF64) return std::bit_cast<double>(bits);
  if (dtype == DType::kF32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (IsFloat(dtype)) return Decode(FormatOf(dtype), bits);
  return IsSigned(dtype) ? static_cast<double>(static_cast<int64_t>(bits))
                         : static_cast<double>(bits);
}

void Store(Array& array, int64_t part, double number) {
  const DType dtype = PartType(array.dtype);
  if (dtype == DType::kF32 &&
      std::abs(number) <= std::numeric_limits<float>::max()) {
    return StoreBits(array, part,
                     std::bit_cast<uint32_t>(static_cast<float>(number)));
  }
  StoreBits(array, part,
            IsFloat(dtype) ? Encode(FormatOf(dtype), number)
                           : static_cast<int64_t>(number));
}

Array Converted(const Array& array, DType dtype) {
  if (dtype == array.dtype) return array;
  const Format single = FormatOf(DType::kF32);
  Array result = Zeros(dtype, array.shape);
  for (int64_t i = 0; i < array.count(); ++i) {
    const double number = Decode(single, Encode(single, Load(array, i)));
    Store(result, i,
          dtype == DType::kF8E4M3FN && !std::isnan(number)
              ? std::clamp(number, -448.0, 448.0)
              : number);
  }
  return result;
}

Array ReduceInOrder(ReduceOp op, const std::vector<Term>& terms) {
  DType dtype = terms[0].array->dtype;
  if (op == ReduceOp::kMean && !IsFloat(PartType(dtype))) dtype = DType::kF64;
  if (op == ReduceOp::kSum && dtype == DType::kBool) dtype = DType::kI64;
  Array result = Zeros(dtype, terms[0].array->shape);
  const int64_t parts = NumParts(result);
  for (int64_t part = 0; part < parts; ++part) {
    if (PartType(dtype) == DType::kF64) {
      Store(result, part, ReduceReals<double>(op, terms, part));
    } else if (IsFloat(PartType(dtype))) {
      Store(result, part, ReduceReals<float>(op, terms, part));
    } else {
      StoreBits(result, part, ReduceIntegers(op, terms, part));
    }
  }
  return result;
}

std::vector<double> AnyOrderTolerance(ReduceOp op,
                                      const std::vector<Term>& terms) {
  const Format format = FormatOf(terms[0].array->dtype);
  const double largest = Decode(format, format.overflow() - 1);
  const double smallest = Decode(format, 1);
  const double count = static_cast<double>(terms.size());
  // Each order rounds `count` times, by half a unit in the last place at most.
  const double relative = std::ldexp(count, -format.fraction_bits) /
                          (op == ReduceOp::kMean ? count : 1);
  std::vector<double> tolerance(terms[0].array->count());
  for (size_t i = 0; i < tolerance.size(); ++i) {
    double magnitude = 0;
    for (const Term& term : terms) {
      const double number = Load(*term.array, static_cast<int64_t>(i));
      if (std::isfinite(number)) magnitude += std::abs(number);
    }
    tolerance[i] =
        magnitude > largest / 2 ? kInfinity : magnitude * relative + smallest;
  }
  return tolerance;
}

}  // namespace treecomm::model
