#include <array>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/copy_batch.h"

namespace treecomm {
namespace {

using Numbers = std::vector<int64_t>;

// The copy that a box of 4-byte elements becomes: the offsets of its source and
// destination, its run, and then each dim's size and strides.
Numbers Simplified(absl::Span<const CopyDim> dims) {
  static std::array<std::byte, 4096> memory;
  std::byte* middle = &memory[2048];
  CopyBatch batch;
  batch.AddStrided(middle, middle, 1, {{2, 9, 7}});
  batch.AddStrided(middle, middle, 4, dims);
  if (batch.copies().size() == 1) return {};
  const Copy& copy = batch.copies()[1];
  Numbers numbers = {copy.src - middle, copy.dst - middle, copy.run_bytes};
  for (const CopyDim& dim : batch.dims(copy)) {
    numbers.insert(numbers.end(), {dim.size, dim.src_stride, dim.dst_stride});
  }
  return numbers;
}

TEST(CopyBatch, MergesWhatIsContiguousOnBothSides) {
  EXPECT_EQ(Simplified({}), Numbers({0, 0, 4}));
  EXPECT_EQ(Simplified({{3, 4, 4}, {1, 99, 77}, {2, 12, 12}}),
            Numbers({0, 0, 24}));
  EXPECT_EQ(Simplified({{2, 40, 12}, {3, 4, 4}}),
            Numbers({0, 0, 12, 2, 40, 12}));
  EXPECT_EQ(Simplified({{2, 24, 12}, {3, 8, 4}}), Numbers({0, 0, 4, 6, 8, 4}));
  EXPECT_EQ(Simplified({{2, 0, 12}, {3, 0, 4}}), Numbers({0, 0, 4, 6, 0, 4}));
}

TEST(CopyBatch, WalksTheDestinationForwards) {
  EXPECT_EQ(Simplified({{3, 8, 4}, {2, 4, 12}}),
            Numbers({0, 0, 4, 2, 4, 12, 3, 8, 4}));
  EXPECT_EQ(Simplified({{3, 4, -4}}), Numbers({8, -8, 4, 3, -4, 4}));
  EXPECT_EQ(Simplified({{3, -4, -4}}), Numbers({-8, -8, 12}));
}

TEST(CopyBatch, LeavesOutEmptyCopies) {
  EXPECT_EQ(Simplified({{3, 4, 4}, {0, 12, 12}}), Numbers{});
  CopyBatch batch;
  batch.Add(nullptr, nullptr, 0);
  EXPECT_TRUE(batch.empty());
}

TEST(Deadline, IsNeverWhenItCannotBeReached) {
  for (const Deadline& deadline :
       {Deadline(), Deadline::After(absl::InfiniteDuration()),
        Deadline::After(absl::Hours(24 * 365 * 1000))}) {
    EXPECT_TRUE(deadline.is_never());
    EXPECT_FALSE(deadline.Passed());
  }
}

TEST(Deadline, PassesAfterItsTimeout) {
  EXPECT_TRUE(Deadline::After(absl::ZeroDuration()).Passed());
  EXPECT_TRUE(Deadline::After(-absl::InfiniteDuration()).Passed());
  const Deadline later = Deadline::After(absl::Hours(1));
  EXPECT_FALSE(later.is_never());
  EXPECT_FALSE(later.Passed());
  EXPECT_EQ(later.timeout(), absl::Hours(1));
}

TEST(CallInfo, NamesTheCallAndItsLine) {
  EXPECT_EQ((CallInfo{"AllReduce", 41}.ToString()), "AllReduce #41");
  EXPECT_EQ(CallInfo{"Connect"}.ToString(), "Connect");
  EXPECT_EQ(CallSite().line(), __LINE__);
}

}  // namespace
}  // namespace treecomm
