// How each dtype stores a number, and arithmetic steps that round on their own.
//
// It compiles for the host and for CUDA devices, so both give the same bits.

#ifndef TREECOMM_CORE_TENSOR_FORMATS_H_
#define TREECOMM_CORE_TENSOR_FORMATS_H_

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "treecomm/core/tensor/dtype.h"

#ifdef __CUDACC__
// A real call would put the caller's captures on the GPU's stack.
#define TC_HOST_DEVICE __host__ __device__ __attribute__((always_inline))
// Lets the template that follows call a functor that is for one side only.
#define TC_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define TC_HOST_DEVICE
#define TC_EITHER_SIDE
#endif

namespace treecomm::internal {

template <typename To, typename From>
TC_HOST_DEVICE inline To BitsAs(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <typename T>
struct ComplexOf {
  T re = 0;
  T im = 0;
};

// Steps that round on their own, or wrap.
namespace step {

template <typename T>
TC_HOST_DEVICE inline T Add(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, float>) {
    return __fadd_rn(a, b);
  } else if constexpr (std::is_same_v<T, double>) {
    return __dadd_rn(a, b);
#endif
  } else {
    return a + b;
  }
}

template <typename T>
TC_HOST_DEVICE inline T Multiply(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, float>) {
    return __fmul_rn(a, b);
  } else if constexpr (std::is_same_v<T, double>) {
    return __dmul_rn(a, b);
#endif
  } else {
    return a * b;
  }
}

template <typename T>
TC_HOST_DEVICE inline T Divide(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    return __fdiv_rn(a, b);
  } else {
    return __ddiv_rn(a, b);
  }
#else
  return a / b;
#endif
}

template <typename T>
TC_HOST_DEVICE inline ComplexOf<T> Add(ComplexOf<T> a, ComplexOf<T> b) {
  return {Add(a.re, b.re), Add(a.im, b.im)};
}

template <typename T>
TC_HOST_DEVICE inline ComplexOf<T> Multiply(ComplexOf<T> a, ComplexOf<T> b) {
  return {Add(Multiply(a.re, b.re), -Multiply(a.im, b.im)),
          Add(Multiply(a.re, b.im), Multiply(a.im, b.re))};
}

template <typename T>
TC_HOST_DEVICE inline ComplexOf<T> Multiply(ComplexOf<T> a, T b) {
  return {Multiply(a.re, b), Multiply(a.im, b)};
}

template <typename T>
TC_HOST_DEVICE inline ComplexOf<T> Divide(ComplexOf<T> a, T b) {
  return {Divide(a.re, b), Divide(a.im, b)};
}

template <typename T>
TC_HOST_DEVICE inline bool IsNan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

}  // namespace step

// A format describes a dtype: `Stored` is an element in memory, `Value` is what
// arithmetic on it uses, and `Real` is the type of a weight. Load is exact, and
// Store rounds and gives the one NaN.

template <typename T>
struct PlainFormat {
  using Stored = T;
  using Value = T;
  using Real = T;
  using Limits = std::numeric_limits<T>;

  static constexpr T kHighest =
      Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest =
      Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

  TC_HOST_DEVICE static T Load(T stored) { return stored; }
  TC_HOST_DEVICE static T Store(T value) {
    if constexpr (std::is_same_v<T, float>) {
      if (step::IsNan(value)) return BitsAs<T>(uint32_t{0x7fc} << 20);
    } else if constexpr (std::is_same_v<T, double>) {
      if (step::IsNan(value)) return BitsAs<T>(uint64_t{0x7ff8} << 48);
    }
    return value;
  }
};

struct BoolFormat : PlainFormat<uint8_t> {
  static constexpr uint8_t kHighest = 1;
  TC_HOST_DEVICE static uint8_t Load(uint8_t stored) { return stored != 0; }
};

template <typename T>
struct ComplexFormat {
  using Stored = ComplexOf<T>;
  using Value = ComplexOf<T>;
  using Real = T;

  TC_HOST_DEVICE static Value Load(Stored stored) { return stored; }
  TC_HOST_DEVICE static Stored Store(Value value) {
    return {PlainFormat<T>::Store(value.re), PlainFormat<T>::Store(value.im)};
  }
};

// A float of 8 or 16 bits.
template <typename Bits, int FractionBits, bool HasInfinity = true>
struct NarrowFloatFormat {
  using Stored = Bits;
  using Value = float;
  using Real = float;

  static constexpr bool kHasInfinity = HasInfinity;
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kBias = (1 << (kWidth - 2 - FractionBits)) - 1;
  static constexpr uint32_t kMagnitude = (1U << (kWidth - 1)) - 1;
  // The magnitude after the largest finite one.
  static constexpr uint32_t kOverflow =
      HasInfinity ? kMagnitude >> FractionBits << FractionBits : kMagnitude;
  static constexpr uint32_t kNan = kOverflow | 1U << (FractionBits - 1);
  // A normal magnitude m is the f32 with the bits (m << kShift) + kRebias.
  static constexpr int kShift = 23 - FractionBits;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kLeastNormal = kRebias + (1U << 23);
  // The bits of the f32 whose last place is worth the least subnormal.
  static constexpr uint32_t kSubnormalBase = kLeastNormal + (kShift << 23);

  static constexpr float kHighest =
      HasInfinity ? PlainFormat<float>::kHighest : 448.0F;
  static constexpr float kLowest = -kHighest;

  TC_HOST_DEVICE static float Load(Bits stored) {
    const uint32_t bits = stored;
    if constexpr (kRebias == 0) {
      return BitsAs<float>(bits << kShift);
    } else {
      const uint32_t magnitude = bits & kMagnitude;
      uint32_t wide = (magnitude << kShift) + kRebias;
      if (magnitude >= kOverflow) {
        wide = HasInfinity && magnitude == kOverflow ? 0x7f800000 : 0x7fc00000;
      } else if (wide < kLeastNormal) {
        wide = BitsAs<uint32_t>(
            step::Add(BitsAs<float>(kSubnormalBase + magnitude),
                      -BitsAs<float>(kSubnormalBase)));
      }
      return BitsAs<float>(wide | (bits ^ magnitude) << (32 - kWidth));
    }
  }

  TC_HOST_DEVICE static Bits Store(float value) {
    const uint32_t bits = BitsAs<uint32_t>(value);
    const uint32_t wide = bits & 0x7fffffff;
    if (wide > 0x7f800000) return kNan;
    const uint32_t odd = (wide >> kShift) & 1;
    uint32_t magnitude =
        (wide - kRebias + (1U << (kShift - 1)) - 1 + odd) >> kShift;
    if (kRebias != 0 && wide < kLeastNormal) {
      const float sum =
          step::Add(BitsAs<float>(wide), BitsAs<float>(kSubnormalBase));
      magnitude = BitsAs<uint32_t>(sum) - kSubnormalBase;
    } else if (magnitude >= kOverflow) {
      if (!HasInfinity) return kNan;
      magnitude = kOverflow;
    }
    return static_cast<Bits>(magnitude | (bits ^ wide) >> (32 - kWidth));
  }
};

// Every dtype that has arithmetic, with its format.
#define TC_FOR_EACH_FORMAT(X)                        \
  X(kBool, BoolFormat)                               \
  X(kI8, PlainFormat<int8_t>)                        \
  X(kI16, PlainFormat<int16_t>)                      \
  X(kI32, PlainFormat<int32_t>)                      \
  X(kI64, PlainFormat<int64_t>)                      \
  X(kU8, PlainFormat<uint8_t>)                       \
  X(kU16, PlainFormat<uint16_t>)                     \
  X(kU32, PlainFormat<uint32_t>)                     \
  X(kU64, PlainFormat<uint64_t>)                     \
  X(kF8E4M3FN, NarrowFloatFormat<uint8_t, 3, false>) \
  X(kF8E5M2, NarrowFloatFormat<uint8_t, 2>)          \
  X(kF16, NarrowFloatFormat<uint16_t, 10>)           \
  X(kBF16, NarrowFloatFormat<uint16_t, 7>)           \
  X(kF32, PlainFormat<float>)                        \
  X(kF64, PlainFormat<double>)                       \
  X(kC64, ComplexFormat<float>)                      \
  X(kC128, ComplexFormat<double>)

// Element<DType::kBF16>::Load(0x3f80) is 1.0f.
template <DType D>
struct Element;

#define TC_DEFINE_ELEMENT(dtype, ...) \
  template <>                         \
  struct Element<DType::dtype> : __VA_ARGS__ {};
TC_FOR_EACH_FORMAT(TC_DEFINE_ELEMENT)
#undef TC_DEFINE_ELEMENT

// Calls `visit(Element<dtype>())`, for a dtype that is IsFloat.
TC_EITHER_SIDE
template <typename Visit>
TC_HOST_DEVICE inline void VisitFloat(DType dtype, Visit visit) {
  if (dtype == DType::kF8E4M3FN) visit(Element<DType::kF8E4M3FN>());
  if (dtype == DType::kF8E5M2) visit(Element<DType::kF8E5M2>());
  if (dtype == DType::kF16) visit(Element<DType::kF16>());
  if (dtype == DType::kBF16) visit(Element<DType::kBF16>());
  if (dtype == DType::kF32) visit(Element<DType::kF32>());
  if (dtype == DType::kF64) visit(Element<DType::kF64>());
}

// The second half of a Cast. Unlike Store, it saturates a format that has no
// infinity.
template <typename Format>
TC_HOST_DEVICE inline typename Format::Stored CastFromFloat(float value) {
  if constexpr (std::is_same_v<Format, Element<DType::kF8E4M3FN>>) {
    if (value > Format::kHighest) value = Format::kHighest;
    if (value < Format::kLowest) value = Format::kLowest;
  }
  return Format::Store(value);
}

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_TENSOR_FORMATS_H_
