// Highway compiles this file once for each instruction set.

#include "treecomm/backends/host/vector_cast.h"

#include <type_traits>

#include "treecomm/backends/host/vector_targets.h"
#include "treecomm/core/tensor/formats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/vector_cast.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "treecomm/backends/host/vector_codecs.inc"

HWY_BEFORE_NAMESPACE();
namespace treecomm::internal::HWY_NAMESPACE {
namespace {

#if TC_HAS_VECTOR_CODECS

// The codec of a format, with one vector of f32 in the order of memory.
template <typename Format>
struct AsFloats : NarrowFloat<Format> {};
template <>
struct AsFloats<Element<DType::kF16>> : Float16 {};
template <>
struct AsFloats<Element<DType::kF32>> : Plain<float, float> {};

template <>
struct AsFloats<Element<DType::kBF16>> {
  using Narrow = hn::Rebind<uint16_t, Tag<float>>;

  static HWY_INLINE Vec<float> Load(const uint16_t* in) {
    return As<float>(hn::ShiftLeft<16>(
        hn::PromoteTo(Tag<uint32_t>(), hn::LoadU(Narrow(), in))));
  }
  static HWY_INLINE void Store(Vec<float> value, uint16_t* out) {
    const auto bits = As<uint32_t>(value);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), Splat(1U));
    const auto rounded = hn::Add(hn::Add(bits, odd), Splat(0x7fffU));
    hn::StoreU(hn::TruncateTo(Narrow(), hn::ShiftRight<16>(rounded)), Narrow(),
               out);
  }
};

template <>
struct AsFloats<Element<DType::kF64>> {
  using Half = hn::Half<Tag<float>>;

  static HWY_INLINE Vec<float> Load(const double* in) {
    const Tag<double> tag;
    return hn::Combine(
        Tag<float>(), hn::DemoteTo(Half(), hn::LoadU(tag, in + kLanes<double>)),
        hn::DemoteTo(Half(), hn::LoadU(tag, in)));
  }
  static HWY_INLINE void Store(Vec<float> value, double* out) {
    const Tag<double> tag;
    hn::StoreU(hn::PromoteLowerTo(tag, value), tag, out);
    hn::StoreU(hn::PromoteUpperTo(tag, value), tag, out + kLanes<double>);
  }
};

template <typename Format>
HWY_INLINE void StoreCast(Vec<float> value, typename Format::Stored* out) {
  if constexpr (std::is_same_v<Format, Element<DType::kF8E4M3FN>>) {
    // Min and Max may lose a NaN.
    const Vec<float> most = Splat(Format::kHighest);
    value = hn::IfThenElse(hn::Gt(hn::Abs(value), most),
                           hn::CopySign(most, value), value);
  }
  AsFloats<Format>::Store(value, out);
}

#endif

template <typename From, typename To>
void Run(const std::byte* src, std::byte* dst, int64_t count) {
  const auto* in = reinterpret_cast<const typename From::Stored*>(src);
  auto* out = reinterpret_cast<typename To::Stored*>(dst);
  int64_t i = 0;
#if TC_HAS_VECTOR_CODECS
  constexpr int64_t kStep = 2 * kLanes<float>;
  for (; i < count && count >= kStep; i += kStep) {
    // The last step overlaps the one before it.
    if (i > count - kStep) i = count - kStep;
    Vec<float> a = AsFloats<From>::Load(in + i);
    Vec<float> b = AsFloats<From>::Load(in + i + kLanes<float>);
    UnifyNans(a, b);
    StoreCast<To>(a, out + i);
    StoreCast<To>(b, out + i + kLanes<float>);
  }
#endif
  for (; i < count; ++i) {
    out[i] = CastFromFloat<To>(static_cast<float>(From::Load(in[i])));
  }
}

CastLoop Loop(DType from, DType to) {
  CastLoop loop = nullptr;
  VisitFloat(from, [&](auto source) {
    VisitFloat(to, [&](auto result) {
      if constexpr (!std::is_same_v<decltype(source), decltype(result)>) {
        loop = &Run<decltype(source), decltype(result)>;
      }
    });
  });
  return loop;
}

}  // namespace
}  // namespace treecomm::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treecomm::internal {

HWY_EXPORT(Loop);

CastLoop GetCastLoop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(Loop)(from, to);
}

}  // namespace treecomm::internal
#endif
