// Highway compiles this file once for each instruction set.

#include "treecomm/backends/host/vector_reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "treecomm/backends/host/element.h"

// That leaves SSE2, AVX2 and AVX-512 on x86, and NEON on Arm. The loops wait
// for memory, so further targets would only cost compile time.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_ALL_SVE | HWY_NEON_BF16 | HWY_RVV)
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/vector_reduce.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace treecomm::internal::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_HAVE_FLOAT64 && HWY_MAX_BYTES <= 64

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

// Keeps even and odd elements apart, which needs no shuffles, and rounds both
// at once in 16-bit lanes.
struct BFloat16 {
  using In = uint16_t;
  using Lane = float;
  using Out = uint16_t;

  static HWY_INLINE void Load(const In* in, Vec<float>& even, Vec<float>& odd) {
    const auto pairs = As<uint32_t>(hn::LoadU(Tag<In>(), in));
    even = As<float>(hn::ShiftLeft<16>(pairs));
    odd = As<float>(hn::And(pairs, Splat(0xffff0000U)));
  }

  static HWY_INLINE void Store(Vec<float> even, Vec<float> odd, Out* out) {
    const auto kept = hn::OddEven(
        As<Out>(odd), As<Out>(hn::ShiftRight<16>(As<uint32_t>(even))));
    const auto dropped = hn::OddEven(
        As<Out>(hn::ShiftLeft<16>(As<uint32_t>(odd))), As<Out>(even));
    // Up if more than half is dropped, or half and what is kept is odd.
    const auto one = Splat<Out>(1);
    const auto up = hn::Gt(hn::OrAnd(dropped, kept, one), Splat<Out>(0x8000));
    hn::StoreU(hn::MaskedAddOr(kept, up, kept, one), Tag<Out>(), out);
  }
};

enum class Step { kAdd, kMultiply, kMultiplyComplex, kMin, kMax };

template <Step S, typename V>
HWY_INLINE V Combine(V so_far, V term) {
  if constexpr (S == Step::kAdd) {
    return hn::Add(so_far, term);
  } else if constexpr (S == Step::kMultiply) {
    return hn::Mul(so_far, term);
  } else if constexpr (S == Step::kMultiplyComplex) {
    const V ac_ad = hn::Mul(hn::DupEven(so_far), term);
    const V bd_bc =
        hn::Mul(hn::DupOdd(so_far), hn::Reverse2(hn::DFromV<V>(), term));
    return hn::OddEven(hn::Add(ac_ad, bd_bc), hn::Sub(ac_ad, bd_bc));
  } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return S == Step::kMin ? hn::Min(so_far, term) : hn::Max(so_far, term);
  } else {
    const auto better =
        S == Step::kMin ? hn::Lt(term, so_far) : hn::Gt(term, so_far);
    return hn::IfThenElse(hn::Or(better, hn::IsNaN(term)), term, so_far);
  }
}

// The last step of a mean.
template <typename T>
class Divisor {
 public:
  explicit Divisor(const Reduction& reduction) {
    if (reduction.op != ReduceOp::kMean) return;
    const T divisor = static_cast<T>(reduction.divisor);
    // A normal power of two has an exact inverse.
    const auto bits = BitsAs<hwy::MakeUnsigned<T>>(divisor);
    divides_ = (bits & hwy::MantissaMask<T>()) != 0 || !std::isnormal(divisor);
    operand_ = divides_ ? divisor : 1 / divisor;
  }

  bool divides() const { return divides_; }
  T operand() const { return operand_; }

 private:
  bool divides_ = false;
  T operand_ = 1;
};

template <typename Codec, bool Weighted = false>
HWY_INLINE void LoadTerm(const std::byte* data, int64_t i,
                         Vec<typename Codec::Lane>& a,
                         Vec<typename Codec::Lane>& b,
                         typename Codec::Lane weight = 1) {
  Codec::Load(reinterpret_cast<const typename Codec::In*>(data) + i, a, b);
  if constexpr (Weighted) {
    a = hn::Mul(a, Splat(weight));
    b = hn::Mul(b, Splat(weight));
  }
}

template <typename Codec>
HWY_INLINE void StoreResult(Vec<typename Codec::Lane> a,
                            Vec<typename Codec::Lane> b, std::byte* dst,
                            int64_t i) {
  UnifyNans(a, b);
  Codec::Store(a, b, reinterpret_cast<typename Codec::Out*>(dst) + i);
}

int64_t CountLanes(const Reduction& reduction) {
  return reduction.count * (IsComplex(reduction.dtype) ? 2 : 1);
}

// A CPU prefetches only a few streams. So sources are read in groups, a block
// at a time, and partial results wait in the L1 cache.
constexpr int64_t kGroupSources = 8;
constexpr int64_t kBlockBytes = 16 << 10;

template <typename Codec, Step S, bool Weighted = false>
void Run(const Reduction& reduction, const ReduceSource* sources) {
  using Lane = typename Codec::Lane;
  constexpr int64_t kBlock = kBlockBytes / sizeof(Lane);
  const Tag<Lane> tag;
  const Divisor<std::conditional_t<std::is_same_v<Lane, float>, float, double>>
      divisor(reduction);
  const int64_t count = CountLanes(reduction);
  const int64_t num_sources = reduction.num_sources;
  std::byte* const dst = reduction.dst;
  HWY_ALIGN Lane partial[kBlock];
  for (int64_t block = 0; block < count; block += kBlock) {
    const int64_t size = std::min(kBlock, count - block);
    for (int64_t first = 0; first < num_sources; first += kGroupSources) {
      const ReduceSource* const group = sources + first;
      const int64_t members = std::min(kGroupSources, num_sources - first);
      Lane weights[kGroupSources] = {};
      for (int64_t s = 0; Weighted && s < members; ++s) {
        weights[s] = static_cast<Lane>(group[s].weight);
      }
      for (int64_t i = 0; i < size; i += 2 * kLanes<Lane>) {
        Vec<Lane> a, b;
        LoadTerm<Codec, Weighted>(group[0].data, block + i, a, b, weights[0]);
        if (first > 0) {
          a = Combine<S>(hn::Load(tag, partial + i), a);
          b = Combine<S>(hn::Load(tag, partial + i + kLanes<Lane>), b);
        }
        for (int64_t s = 1; s < members; ++s) {
          Vec<Lane> c, d;
          LoadTerm<Codec, Weighted>(group[s].data, block + i, c, d, weights[s]);
          a = Combine<S>(a, c);
          b = Combine<S>(b, d);
        }
        if (first + members < num_sources) {
          hn::Store(a, tag, partial + i);
          hn::Store(b, tag, partial + i + kLanes<Lane>);
          continue;
        }
        if constexpr (S == Step::kAdd && std::is_floating_point_v<Lane>) {
          const Vec<Lane> operand = Splat(divisor.operand());
          a = divisor.divides() ? hn::Div(a, operand) : hn::Mul(a, operand);
          b = divisor.divides() ? hn::Div(b, operand) : hn::Mul(b, operand);
        }
        StoreResult<Codec>(a, b, dst, block + i);
      }
    }
  }
}

// The commonest reduction, with nothing left to decide in the loop.
template <typename Codec, bool Scaled>
void AddPair(const Reduction& reduction, const std::byte* first,
             const std::byte* second, typename Codec::Lane scale) {
  using Lane = typename Codec::Lane;
  const int64_t count = CountLanes(reduction);
  std::byte* const dst = reduction.dst;
  for (int64_t i = 0; i < count; i += 2 * kLanes<Lane>) {
    Vec<Lane> a, b, c, d;
    LoadTerm<Codec>(first, i, a, b);
    LoadTerm<Codec>(second, i, c, d);
    a = hn::Add(a, c);
    b = hn::Add(b, d);
    if constexpr (Scaled) {
      a = hn::Mul(a, Splat(scale));
      b = hn::Mul(b, Splat(scale));
    }
    StoreResult<Codec>(a, b, dst, i);
  }
}

// A sum or a mean of floats, less the steps that would change no bit.
template <typename Codec>
void Add(const Reduction& reduction, const ReduceSource* sources) {
  if (reduction.op == ReduceOp::kMean) {
    for (uint32_t s = 0; s < reduction.num_sources; ++s) {
      if (sources[s].weight != 1) {
        return Run<Codec, Step::kAdd, true>(reduction, sources);
      }
    }
  }
  const Divisor<typename Codec::Lane> divisor(reduction);
  if (reduction.num_sources != 2 || divisor.divides()) {
    Run<Codec, Step::kAdd>(reduction, sources);
  } else if (divisor.operand() == 1) {
    AddPair<Codec, false>(reduction, sources[0].data, sources[1].data, 1);
  } else {
    AddPair<Codec, true>(reduction, sources[0].data, sources[1].data,
                         divisor.operand());
  }
}

template <typename Codec, Step S>
constexpr VectorLoop Loop(int lanes_per_element = 1) {
  using Lane = typename Codec::Lane;
  const int64_t step = 2 * kLanes<Lane> / lanes_per_element;
  if constexpr (S != Step::kAdd || std::is_integral_v<Lane>) {
    return {&Run<Codec, S>, step};
  } else if constexpr (std::is_same_v<Lane, double> &&
                       std::is_integral_v<typename Codec::In>) {
    // A mean of integers is too rare to compile four loops for.
    return {&Run<Codec, S, true>, step};
  } else {
    return {&Add<Codec>, step};
  }
}

// Rows list sum, mean, min, max and prod.
using Row = VectorLoops::value_type;

template <typename T>
using Same = Twice<Plain<T, T>>;

constexpr Row BoolRow() {
  using Bools = Twice<Plain<uint8_t, uint8_t, true>>;
  return {Loop<Twice<Plain<uint8_t, int64_t, true>>, Step::kAdd>(),
          Loop<Twice<Plain<uint8_t, double, true>>, Step::kAdd>(),
          Loop<Bools, Step::kMin>(), Loop<Bools, Step::kMax>(),
          Loop<Bools, Step::kMin>()};
}

template <typename T>
constexpr Row IntegerRow() {
  using Wrapping = Same<std::make_unsigned_t<T>>;
  return {Loop<Wrapping, Step::kAdd>(),
          Loop<Twice<Plain<T, double>>, Step::kAdd>(),
          Loop<Same<T>, Step::kMin>(), Loop<Same<T>, Step::kMax>(),
          Loop<Wrapping, Step::kMultiply>()};
}

template <typename Codec>
constexpr Row FloatRow() {
  return {Loop<Codec, Step::kAdd>(), Loop<Codec, Step::kAdd>(),
          Loop<Codec, Step::kMin>(), Loop<Codec, Step::kMax>(),
          Loop<Codec, Step::kMultiply>()};
}

template <typename T>
constexpr Row ComplexRow() {
  return {Loop<Same<T>, Step::kAdd>(2), Loop<Same<T>, Step::kAdd>(2),
          VectorLoop{}, VectorLoop{}, Loop<Same<T>, Step::kMultiplyComplex>(2)};
}

constexpr VectorLoops kLoops = {
    BoolRow(),
    IntegerRow<int8_t>(),
    IntegerRow<int16_t>(),
    IntegerRow<int32_t>(),
    IntegerRow<int64_t>(),
    IntegerRow<uint8_t>(),
    IntegerRow<uint16_t>(),
    IntegerRow<uint32_t>(),
    IntegerRow<uint64_t>(),
    FloatRow<Twice<NarrowFloat<Element<DType::kF8E4M3FN>>>>(),
    FloatRow<Twice<NarrowFloat<Element<DType::kF8E5M2>>>>(),
    FloatRow<Twice<Float16>>(),
    FloatRow<BFloat16>(),
    FloatRow<Same<float>>(),
    FloatRow<Same<double>>(),
    ComplexRow<float>(),
    ComplexRow<double>(),
};

#else
constexpr VectorLoops kLoops = {};
#endif

const VectorLoops* Loops() { return &kLoops; }

}  // namespace
}  // namespace treecomm::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treecomm::internal {

HWY_EXPORT(Loops);

const VectorLoops& GetVectorLoops() { return *HWY_DYNAMIC_DISPATCH(Loops)(); }

int64_t CompiledVectorTargets() { return HWY_TARGETS; }

}  // namespace treecomm::internal
#endif
