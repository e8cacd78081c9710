// Highway compiles this file once for each instruction set.

#include "treecomm/backends/host/vector_reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "treecomm/backends/host/element.h"
#include "treecomm/backends/host/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/vector_reduce.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "treecomm/backends/host/vector_codecs.inc"

HWY_BEFORE_NAMESPACE();
namespace treecomm::internal::HWY_NAMESPACE {
namespace {

#if TC_HAS_VECTOR_CODECS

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
