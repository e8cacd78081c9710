// Checks reductions on every instruction set against a model that shares no
// code with them.

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/backends/host/vector_reduce.h"

namespace treecomm::internal {
namespace {

// The bits of elements, or of the parts of complex ones.
using Words = std::vector<uint64_t>;

constexpr DType kNarrowFloats[] = {DType::kF8E4M3FN, DType::kF8E5M2,
                                   DType::kF16, DType::kBF16};

DType PartOf(DType dtype) {
  if (!IsComplex(dtype)) return dtype;
  return dtype == DType::kC64 ? DType::kF32 : DType::kF64;
}

int Width(DType dtype) { return 8 * static_cast<int>(DTypeSize(dtype)); }
uint64_t Mask(DType dtype) { return ~uint64_t{0} >> (64 - Width(dtype)); }
uint64_t SignBit(DType dtype) { return uint64_t{1} << (Width(dtype) - 1); }
bool IsSigned(DType dtype) { return IsInteger(dtype) && dtype < DType::kU8; }

struct FloatModel {
  int fraction_bits;
  int bias;
  uint64_t largest;
  uint64_t nan;
};

FloatModel ModelOf(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3FN:
      return {3, 7, 0x7e, 0x7f};
    case DType::kF8E5M2:
      return {2, 15, 0x7b, 0x7e};
    case DType::kF16:
      return {10, 15, 0x7bff, 0x7e00};
    case DType::kBF16:
      return {7, 127, 0x7f7f, 0x7fc0};
    case DType::kF32:
      return {23, 127, 0x7f7fffff, 0x7fc00000};
    default:
      return {52, 1023, 0x7fefffffffffffff, 0x7ff8000000000000};
  }
}

double Decode(DType dtype, uint64_t word) {
  const FloatModel model = ModelOf(dtype);
  const uint64_t magnitude = word & ~SignBit(dtype);
  const double sign = magnitude == word ? 1 : -1;
  if (magnitude > model.largest) {
    const bool infinite =
        magnitude == model.largest + 1 && magnitude != model.nan;
    return infinite ? sign * INFINITY : NAN;
  }
  const uint64_t unit = uint64_t{1} << model.fraction_bits;
  const int exponent = static_cast<int>(magnitude / unit);
  const uint64_t digits = magnitude % unit + (exponent > 0 ? unit : 0);
  return sign *
         std::ldexp(static_cast<double>(digits),
                    std::max(exponent, 1) - model.bias - model.fraction_bits);
}

uint64_t Encode(DType dtype, double value) {
  const FloatModel model = ModelOf(dtype);
  if (std::isnan(value)) return model.nan;
  uint64_t magnitude = model.largest + 1;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - model.bias);
    const auto digits = static_cast<uint64_t>(std::nearbyint(
        std::ldexp(std::abs(value), model.fraction_bits - exponent)));
    const uint64_t below = exponent + model.bias - 1;
    magnitude = std::min(magnitude, (below << model.fraction_bits) + digits);
  }
  if (magnitude == model.nan) return model.nan;
  return magnitude | (std::signbit(value) ? SignBit(dtype) : 0);
}

struct Case {
  DType dtype;
  ReduceOp op;
  std::vector<Words> sources;
  std::vector<double> weights = {};  // Ones if empty.
  double divisor = 1;
  size_t words = sources[0].size();
  int in_place = -1;  // The source that is also the destination.

  double weight(size_t s) const { return weights.empty() ? 1 : weights[s]; }
};

// Rounding a sum, product or quotient of floats twice, through a double, gives
// the same as rounding it once.
double Rounded(const Case& c, double value) {
  return PartOf(c.dtype) == DType::kF64 ? value : static_cast<float>(value);
}

uint64_t ModelComplexProduct(const Case& c, size_t i) {
  const DType part = PartOf(c.dtype);
  double parts[2] = {1, 0};
  for (size_t s = 0; s < c.sources.size(); ++s) {
    const double re = Decode(part, c.sources[s][i & ~size_t{1}]);
    const double im = Decode(part, c.sources[s][i | 1]);
    const auto [a, b] = parts;
    parts[0] =
        s == 0 ? re : Rounded(c, Rounded(c, a * re) - Rounded(c, b * im));
    parts[1] =
        s == 0 ? im : Rounded(c, Rounded(c, a * im) + Rounded(c, b * re));
  }
  return Encode(part, parts[i % 2]);
}

uint64_t ModelFloat(const Case& c, size_t i) {
  const DType part = PartOf(c.dtype);
  const double top = part == DType::kF8E4M3FN ? 448 : INFINITY;
  const double identities[] = {0, 0, top, -top, 1};
  double total = identities[static_cast<int>(c.op)];
  for (size_t s = 0; s < c.sources.size(); ++s) {
    double x = Decode(part, c.sources[s][i]);
    if (c.op == ReduceOp::kMean) x = Rounded(c, x * Rounded(c, c.weight(s)));
    if (s == 0 || std::isnan(x)) {
      total = x;
    } else if (c.op == ReduceOp::kMin || c.op == ReduceOp::kMax) {
      total = c.op == ReduceOp::kMin ? std::min(total, x) : std::max(total, x);
    } else {
      total = Rounded(c, c.op == ReduceOp::kProd ? total * x : total + x);
    }
  }
  if (c.op == ReduceOp::kMean) {
    total = Rounded(c, total / Rounded(c, c.divisor));
  }
  return Encode(part, total);
}

uint64_t ModelInteger(const Case& c, size_t i) {
  const bool is_bool = c.dtype == DType::kBool;
  // Flipping this bit orders signed words as unsigned ones.
  const uint64_t flip = IsSigned(c.dtype) ? SignBit(c.dtype) : 0;
  uint64_t sum = 0, product = 1, max = 0, min = is_bool ? 1 : Mask(c.dtype);
  double weighted = 0;
  for (size_t s = 0; s < c.sources.size(); ++s) {
    const uint64_t x = is_bool ? c.sources[s][i] != 0 : c.sources[s][i];
    sum += x;
    product *= x;
    min = std::min(min, x ^ flip);
    max = std::max(max, x ^ flip);
    const double value = (x & flip) != 0
                             ? -static_cast<double>(-x & Mask(c.dtype))
                             : static_cast<double>(x);
    weighted = s == 0 ? value * c.weight(s) : weighted + value * c.weight(s);
  }
  const uint64_t results[] = {sum, Encode(DType::kF64, weighted / c.divisor),
                              min ^ flip, max ^ flip, product};
  return results[static_cast<int>(c.op)] & Mask(ReducedDType(c.dtype, c.op));
}

Words Model(const Case& c) {
  auto* model = IsFloat(PartOf(c.dtype)) ? ModelFloat : ModelInteger;
  if (IsComplex(c.dtype) && c.op == ReduceOp::kProd) {
    model = ModelComplexProduct;
  }
  Words words(c.words);
  for (size_t i = 0; i < c.words; ++i) words[i] = model(c, i);
  return words;
}

// Runs the case in reductions of at most `piece` elements. Buffers have their
// exact sizes, and start one element after an aligned address.
Words Actual(const Case& c, int64_t piece) {
  static_assert(std::endian::native == std::endian::little);
  const DType result = ReducedDType(c.dtype, c.op);
  const int64_t in_size = DTypeSize(c.dtype);
  const int64_t out_size = DTypeSize(result);
  const int64_t in_word = DTypeSize(PartOf(c.dtype));
  const int64_t out_word = DTypeSize(PartOf(result));
  const int64_t count = static_cast<int64_t>(c.words) * in_word / in_size;

  std::vector<std::vector<std::byte>> inputs;
  for (const Words& source : c.sources) {
    std::byte* data = inputs.emplace_back((count + 1) * in_size).data();
    for (size_t i = 0; i < c.words; ++i) {
      std::memcpy(data + in_size + i * in_word, &source[i], in_word);
    }
  }
  std::vector<std::byte> output((count + 1) * out_size, std::byte{0x5a});
  std::byte* dst =
      (c.in_place >= 0 ? inputs[c.in_place] : output).data() + out_size;

  ReduceBatch batch;
  std::vector<ReduceSource> sources(inputs.size());
  for (int64_t at = 0; at < count; at += piece) {
    for (size_t s = 0; s < inputs.size(); ++s) {
      sources[s] = {inputs[s].data() + (at + 1) * in_size, c.weight(s)};
    }
    batch.Add(c.dtype, c.op, std::min(piece, count - at), sources,
              dst + at * out_size, c.divisor);
  }
  RunOnHost(batch);

  Words words(c.words);
  for (size_t i = 0; i < c.words; ++i) {
    std::memcpy(&words[i], dst + i * out_word, out_word);
  }
  return words;
}

void ExpectWords(const Case& c, int64_t piece, const Words& expected,
                 const char* how) {
  const Words actual = Actual(c, piece);
  const size_t i =
      std::mismatch(actual.begin(), actual.end(), expected.begin()).first -
      actual.begin();
  if (i == actual.size()) return;
  testing::Message inputs;
  for (const Words& source : c.sources) inputs << " " << std::hex << source[i];
  ADD_FAILURE() << how << ": the " << ReduceOpName(c.op) << " of "
                << DTypeName(c.dtype) << inputs << " over " << c.divisor
                << " at " << i << " of " << c.words << " is " << std::hex
                << actual[i] << ", not " << expected[i];
}

void ExpectEverywhere(const Case& c, const Words& expected) {
  ExpectWords(c, 1, expected, "one by one");
  hwy::SetSupportedTargetsForTest(0);
  static const int64_t kTargets =
      hwy::SupportedTargets() & CompiledVectorTargets();
  ASSERT_NE(kTargets, 0);
  for (int64_t rest = kTargets; rest != 0; rest &= rest - 1) {
    hwy::SetSupportedTargetsForTest(rest & -rest);
    ExpectWords(c, INT32_MAX, expected, hwy::TargetName(rest & -rest));
  }
}

void ExpectModel(const Case& c) { ExpectEverywhere(c, Model(c)); }

// A mix of any bits, numbers near one, and the edges of the dtype.
Words RandomWords(DType dtype, size_t count, std::mt19937_64& random) {
  const DType part = PartOf(dtype);
  Words edges = {0, 1, SignBit(part), SignBit(part) - 1, Mask(part)};
  if (IsFloat(part)) {
    const FloatModel model = ModelOf(part);
    edges.insert(edges.end(), {model.largest, model.largest + 1,
                               (model.largest + 1) | SignBit(part)});
  }
  Words words(count);
  for (uint64_t& word : words) {
    word = random() & Mask(part);
    const uint64_t kind = random() % 8;
    if (kind == 0) word = edges[random() % edges.size()];
    if (kind > 2 && IsFloat(part)) {
      word = Encode(part, static_cast<double>(random() % 4001) / 1000 - 2);
    }
  }
  return words;
}

template <typename Check>
void ForEachReduction(Check check) {
  for (int d = 0; d < kNumDTypes; ++d) {
    for (int o = 0; o < kNumReduceOps; ++o) {
      const auto dtype = static_cast<DType>(d);
      const auto op = static_cast<ReduceOp>(o);
      if (CanReduce(dtype, op)) check(dtype, op, IsComplex(dtype) ? 2 : 1);
    }
  }
}

TEST(HostReduce, GivesKnownValues) {
  const auto expect = [](DType dtype, ReduceOp op, const Words& inputs,
                         uint64_t result, double divisor = 1) {
    Case c = {dtype, op, {}, {}, divisor, 128};
    for (uint64_t word : inputs) c.sources.emplace_back(c.words, word);
    EXPECT_EQ(Model(c)[0], result);
    ExpectEverywhere(c, Words(c.words, result));
  };
  using enum DType;
  using enum ReduceOp;
  // 256 + 1 is a tie that falls to 256, but 256 + 1 + 1 is 258: one rounding.
  expect(kBF16, kSum, {0x4380, 0x3f80}, 0x4380);
  expect(kBF16, kSum, {0x4380, 0x3f80, 0x3f80}, 0x4381);
  expect(kBF16, kSum, {0x4381, 0x3f80}, 0x4382);
  // 65504 + 16 overflows, but the mean of two of the largest does not.
  expect(kF16, kSum, {0x7bff, 0x4c00}, 0x7c00);
  expect(kF16, kMean, {0x7bff, 0x7bff}, 0x7bff, 2);
  expect(kF16, kSum, {0x7c00, 0xfc00}, 0x7e00);
  // 448 + 16 is a tie that stays at 448. Beyond it there is only NaN.
  expect(kF8E4M3FN, kSum, {0x7e, 0x58}, 0x7e);
  expect(kF8E4M3FN, kSum, {0xfe, 0xd9}, 0x7f);
  expect(kF8E4M3FN, kMax, {}, 0xfe);
  expect(kF8E5M2, kMin, {}, 0x7c);
  expect(kF32, kMin, {0xffc12345, 0}, 0x7fc00000);
  expect(kF32, kMin, {0, 0x80000000}, 0);
  expect(kF32, kSum, {0x80000000}, 0x80000000);
  expect(kF32, kSum, {1, 1}, 2);
  expect(kF32, kMean, {}, 0x7fc00000, 0);
  expect(kI8, kSum, {127, 1}, 0x80);
  expect(kI8, kMin, {1, 0xff}, 0xff);
  expect(kU16, kProd, {0xffff, 0xffff}, 1);
  expect(kI32, kMean, {0xffffffff, 4}, std::bit_cast<uint64_t>(1.5), 2);
  expect(kBool, kSum, {2, 0, 255}, 2);
  expect(kBool, kProd, {2, 128}, 1);
}

TEST(HostReduce, RoundsEveryNarrowFloatAndEveryTie) {
  for (DType dtype : kNarrowFloats) {
    Words all(Mask(dtype) + 1), next(all.size());
    for (uint64_t word = 0; word < all.size(); ++word) {
      all[word] = word;
      next[word] = (word + 1) & Mask(dtype);
    }
    ExpectModel({dtype, ReduceOp::kSum, {all}});
    // Halfway between neighbours, and just to either side of it.
    for (double weight : {0.5, 0.5 + 0x1p-21, 0.5 - 0x1p-21}) {
      ExpectModel({dtype, ReduceOp::kMean, {all, next}, {0.5, weight}});
    }
  }
}

TEST(HostReduce, CombinesEveryPairOfFp8) {
  Words low(1 << 16), high(1 << 16);
  for (uint64_t i = 0; i < low.size(); ++i) {
    low[i] = i % 256;
    high[i] = i / 256;
  }
  for (DType dtype : {DType::kF8E4M3FN, DType::kF8E5M2}) {
    for (ReduceOp op : {ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kProd}) {
      ExpectModel({dtype, op, {low, high}});
    }
  }
}

TEST(HostReduce, MatchesTheModelOnRandomCases) {
  std::mt19937_64 random(1);
  ForEachReduction([&](DType dtype, ReduceOp op, size_t parts) {
    for (int num_sources : {0, 1, 2, 2, 2, 3, 3, 8, 9, 16, 17}) {
      Case c = {dtype, op, {}, {}, 1, parts * (1 + random() % 300)};
      const bool weighted = random() % 2 == 0;
      for (int s = 0; s < num_sources; ++s) {
        c.sources.push_back(RandomWords(dtype, c.words, random));
        if (weighted)
          c.weights.push_back(0.1 * static_cast<int>(random() % 30));
      }
      c.divisor = weighted ? 0.7 : num_sources;
      if (num_sources > 0 && ReducedDType(dtype, op) == dtype) {
        c.in_place = static_cast<int>(random() % (num_sources + 1)) - 1;
      }
      ExpectModel(c);
    }
  });
}

TEST(HostReduce, CarriesPartialResultsAcrossGroupsAndBlocks) {
  std::mt19937_64 random(5);
  for (DType dtype : {DType::kBF16, DType::kF64, DType::kI32}) {
    Case c = {dtype, ReduceOp::kMean, {}, {}, 7, 8300, IsFloat(dtype) ? 9 : -1};
    for (int s = 0; s < 10; ++s) {
      c.sources.push_back(RandomWords(dtype, c.words, random));
      c.weights.push_back(0.1 * (s + 1));
    }
    ExpectModel(c);
  }
}

TEST(HostReduce, HandlesEveryTail) {
  std::mt19937_64 random(2);
  for (DType dtype : {DType::kU8, DType::kBool, DType::kBF16, DType::kF64}) {
    for (size_t count = 1; count <= 260; ++count) {
      ExpectModel({dtype,
                   ReduceOp::kSum,
                   {RandomWords(dtype, count, random),
                    RandomWords(dtype, count, random)}});
    }
  }
}

TEST(HostReduce, DividesByAnyDivisor) {
  std::mt19937_64 random(3);
  for (DType dtype : {DType::kBF16, DType::kF32, DType::kF64, DType::kU64}) {
    const Words words = RandomWords(dtype, 256, random);
    for (double divisor : {0.0, 0.25, 3.0, 1024.0, 0x1p-126, 0x1p-140, 0x1p127,
                           0x1p200, 0x1p-1070, 0x1p1023}) {
      ExpectModel({dtype, ReduceOp::kMean, {words}, {}, divisor});
    }
  }
}

TEST(HostReduce, IgnoresAndKeepsTheThreadsFloatMode) {
  std::mt19937_64 random(4);
  const Case c = {DType::kF32,
                  ReduceOp::kProd,
                  {RandomWords(DType::kF32, 500, random),
                   RandomWords(DType::kF32, 500, random)}};
  const Words expected = Model(c);
  std::fenv_t before;
  std::fegetenv(&before);
  std::fesetround(FE_UPWARD);
#ifdef __x86_64__
  const unsigned flushing = __builtin_ia32_stmxcsr() | 0x8040;
  __builtin_ia32_ldmxcsr(flushing);
#endif
  ExpectEverywhere(c, expected);
#ifdef __x86_64__
  EXPECT_EQ(__builtin_ia32_stmxcsr(), flushing);
#endif
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetenv(&before);
}

}  // namespace
}  // namespace treecomm::internal
