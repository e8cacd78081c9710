// Loads and stores of each dtype as vectors. It is included after highway.h,
// once for each instruction set, and so has no guard.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "treecomm/core/tensor/formats.h"

#undef TC_HAS_VECTOR_CODECS
#define TC_HAS_VECTOR_CODECS \
  (HWY_TARGET != HWY_SCALAR && HWY_HAVE_FLOAT64 && HWY_MAX_BYTES <= 64)

#if TC_HAS_VECTOR_CODECS
HWY_BEFORE_NAMESPACE();
namespace treecomm::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

template <typename T>
HWY_INLINE Vec<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <typename T, typename V>
HWY_INLINE Vec<T> As(V vector) {
  return hn::BitCast(Tag<T>(), vector);
}

// Leaves only the one NaN. They are rare, so one test serves both vectors.
template <typename V>
HWY_INLINE void UnifyNans(V& a, V& b) {
  using T = hn::TFromV<V>;
  if constexpr (std::is_floating_point_v<T>) {
    if (HWY_LIKELY(hn::AllFalse(Tag<T>(), hn::IsEitherNaN(a, b)))) return;
    const T nan = PlainFormat<T>::Store(std::numeric_limits<T>::quiet_NaN());
    a = hn::IfThenElse(hn::IsNaN(a), Splat(nan), a);
    b = hn::IfThenElse(hn::IsNaN(b), Splat(nan), b);
  }
}

// A codec is the vector form of a format in formats.h. It loads elements of
// type `In` into two vectors of `Lane`, and stores two such vectors as `Out`.
// What it stores has been through UnifyNans.

// Makes a codec of one that handles a single vector.
template <typename Single>
struct Twice : Single {
  using V = Vec<typename Single::Lane>;
  static constexpr int64_t kHalf = kLanes<typename Single::Lane>;

  static HWY_INLINE void Load(const typename Single::In* in, V& a, V& b) {
    a = Single::Load(in);
    b = Single::Load(in + kHalf);
  }
  static HWY_INLINE void Store(V a, V b, typename Single::Out* out) {
    Single::Store(a, out);
    Single::Store(b, out + kHalf);
  }
};

// Results that are stored as they are accumulated.
template <typename From, typename To, bool IsBool = false>
struct Plain {
  using In = From;
  using Lane = To;
  using Out = To;

  static HWY_INLINE Vec<To> Load(const From* in) {
    const hn::Rebind<From, Tag<To>> tag;
    auto value = hn::LoadU(tag, in);
    if constexpr (IsBool) value = hn::Min(value, hn::Set(tag, 1));
    if constexpr (std::is_same_v<From, To>) {
      return value;
    } else if constexpr (sizeof(From) == sizeof(To)) {
      return hn::ConvertTo(Tag<To>(), value);
    } else if constexpr (sizeof(From) == 4) {
      return hn::PromoteTo(Tag<To>(), value);
    } else {
      const hn::Rebind<int32_t, Tag<To>> words;
      return hn::PromoteTo(Tag<To>(), hn::PromoteTo(words, value));
    }
  }
  static HWY_INLINE void Store(Vec<To> value, To* out) {
    hn::StoreU(value, Tag<To>(), out);
  }
};

// The steps of NarrowFloatFormat, without branches.
template <typename F>
struct NarrowFloat {
  using In = typename F::Stored;
  using Lane = float;
  using Out = In;
  using Narrow = hn::Rebind<In, Tag<float>>;
  using Bits = Vec<int32_t>;

  static HWY_INLINE Bits K(uint32_t bits) {
    return Splat(static_cast<int32_t>(bits));
  }

  static HWY_INLINE Vec<float> Load(const In* in) {
    const Bits bits = hn::PromoteTo(Tag<int32_t>(), hn::LoadU(Narrow(), in));
    const Bits magnitude = hn::And(bits, K(F::kMagnitude));
    const Bits base = K(F::kSubnormalBase);
    const Bits subnormal = As<int32_t>(
        hn::Sub(As<float>(hn::Add(base, magnitude)), As<float>(base)));
    Bits wide = hn::Add(hn::ShiftLeft<F::kShift>(magnitude), K(F::kRebias));
    wide = hn::IfThenElse(hn::Lt(wide, K(F::kLeastNormal)), subnormal, wide);
    wide = hn::IfThenElse(hn::Lt(magnitude, K(F::kOverflow)), wide,
                          hn::Or(wide, K(0x7f800000)));
    const Bits sign = hn::ShiftLeft<32 - F::kWidth>(hn::Xor(bits, magnitude));
    return As<float>(hn::Or(wide, sign));
  }

  static HWY_INLINE void Store(Vec<float> value, Out* out) {
    const Bits wide = hn::And(As<int32_t>(value), K(0x7fffffff));
    const Bits odd = hn::And(hn::ShiftRight<F::kShift>(wide), K(1));
    const Bits offset = K((1U << (F::kShift - 1)) - 1 - F::kRebias);
    const Bits normal =
        hn::ShiftRight<F::kShift>(hn::Add(hn::Add(wide, offset), odd));
    const Bits base = K(F::kSubnormalBase);
    const Bits subnormal =
        hn::Sub(As<int32_t>(hn::Add(As<float>(wide), As<float>(base))), base);
    const Bits magnitude =
        hn::IfThenElse(hn::Lt(wide, K(F::kLeastNormal)), subnormal,
                       hn::Min(normal, K(F::kOverflow)));
    const Bits sign =
        hn::And(hn::ShiftRight<32 - F::kWidth>(As<int32_t>(value)),
                K(F::kMagnitude + 1));
    const auto is_nan = F::kHasInfinity ? hn::Gt(wide, K(0x7f800000))
                                        : hn::Eq(magnitude, K(F::kOverflow));
    const Bits bits =
        hn::IfThenElse(is_nan, K(F::kNan), hn::Or(magnitude, sign));
    hn::StoreU(hn::TruncateTo(Narrow(), As<uint32_t>(bits)), Narrow(), out);
  }
};

// Highway's own emulation of these instructions loses infinities.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)) || \
    (defined(HWY_NEON_HAVE_F16C) && HWY_NEON_HAVE_F16C)
struct Float16 {
  using In = uint16_t;
  using Lane = float;
  using Out = uint16_t;
  using Bits = hn::Rebind<uint16_t, Tag<float>>;
  using Halves = hn::Rebind<hwy::float16_t, Tag<float>>;

  static HWY_INLINE Vec<float> Load(const In* in) {
    return hn::PromoteTo(Tag<float>(),
                         hn::BitCast(Halves(), hn::LoadU(Bits(), in)));
  }
  static HWY_INLINE void Store(Vec<float> value, Out* out) {
    hn::StoreU(hn::BitCast(Bits(), hn::DemoteTo(Halves(), value)), Bits(), out);
  }
};
#else
using Float16 = NarrowFloat<Element<DType::kF16>>;
#endif

}  // namespace treecomm::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
