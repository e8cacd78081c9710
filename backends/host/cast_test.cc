#include <algorithm>
#include <cstring>
#include <string>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/backends/host/vector_reduce.h"
#include "treecomm/tests/model/arithmetic.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::internal {
namespace {

using model::Array;

constexpr DType kFloats[] = {DType::kF8E4M3FN, DType::kF8E5M2, DType::kF16,
                             DType::kBF16,     DType::kF32,    DType::kF64};

// Every pattern of a narrow dtype. A wide one has each in its top 16 bits, over
// bits that are at and around the ties of rounding.
Array Patterns(DType dtype) {
  const int64_t size = DTypeSize(dtype);
  model::Random random(size);
  Array array = model::Zeros(dtype, {size == 1 ? 256 : 65'536});
  for (int64_t i = 0; i < array.count(); ++i) {
    uint64_t bits = i;
    if (size > 2) {
      const int64_t low = 8 * size - 16;
      const uint64_t any = random.Next();
      uint64_t rest = any >> 57 << (low - 7) << random.Below(8);
      rest += random.Pick<uint64_t>({0, 0, 1, ~uint64_t{0}, any});
      bits = bits << low | (rest & ((uint64_t{1} << low) - 1));
    }
    std::memcpy(array.bytes.data() + i * size, &bits, size);
  }
  return array;
}

// In runs of `run` elements, which start `skew` bytes into their memory.
std::string CastOnHost(const Array& array, DType to, int64_t run, size_t skew) {
  const int64_t in = DTypeSize(array.dtype);
  const int64_t out = DTypeSize(to);
  const std::string src = std::string(skew, 0) + array.bytes;
  std::string dst(skew + array.count() * out, 0);
  CopyBatch batch;
  for (int64_t i = 0; i < array.count(); i += run) {
    batch.AddElements(
        reinterpret_cast<const std::byte*>(src.data()) + skew + i * in,
        array.dtype, reinterpret_cast<std::byte*>(dst.data()) + skew + i * out,
        to, {{std::min(run, array.count() - i), in, out}});
  }
  RunOnHost(batch);
  return dst.substr(skew);
}

TEST(HostCast, GivesTheModelsBitsOnEveryInstructionSet) {
  hwy::SetSupportedTargetsForTest(0);
  const int64_t targets = hwy::SupportedTargets() & CompiledVectorTargets();
  ASSERT_NE(targets, 0);
  for (const DType from : kFloats) {
    const Array array = Patterns(from);
    for (const DType to : kFloats) {
      SCOPED_TRACE(testing::Message()
                   << DTypeName(from) << " to " << DTypeName(to));
      const std::string expected = model::Converted(array, to).bytes;
      EXPECT_TRUE(CastOnHost(array, to, 3, 0) == expected) << "one by one";
      EXPECT_TRUE(CastOnHost(array, to, 5000, 1) == expected) << "misaligned";
      for (int64_t rest = targets; rest != 0; rest &= rest - 1) {
        hwy::SetSupportedTargetsForTest(rest & -rest);
        EXPECT_TRUE(CastOnHost(array, to, 101, 0) == expected)
            << hwy::TargetName(rest & -rest);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace treecomm::internal
