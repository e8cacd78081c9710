#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "treecomm/backends/host/kernels.h"

namespace treecomm::internal {
namespace {

// Where a box lies in a buffer that ends with its last element.
struct Placement {
  std::vector<int64_t> strides;
  int64_t origin = 0;
  int64_t bytes = 0;
};

class HostCopy : public testing::Test {
 protected:
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }

  // Nests the dims in `order`, innermost first, at any alignment. With `odd`,
  // dims may be stepped, padded or reversed; with `expand`, also of stride 0.
  Placement Place(const std::vector<int64_t>& sizes, int64_t element,
                  const std::vector<int>& order, bool odd, bool expand) {
    Placement placement = {std::vector<int64_t>(sizes.size()), Below(16)};
    placement.bytes = placement.origin + element;
    int64_t extent = element;
    for (int d : order) {
      const int64_t kind = odd ? Below(8) : -1;
      if (kind == 0 && expand) continue;
      const int64_t stride = kind == 1   ? extent * 2
                             : kind == 2 ? extent + 1 + Below(5)
                                         : extent;
      const int64_t reach = stride * (sizes[d] - 1);
      placement.strides[d] = kind == 3 ? -stride : stride;
      placement.origin += kind == 3 ? reach : 0;
      placement.bytes += reach;
      extent = stride * sizes[d];
    }
    return placement;
  }

  // Also checks that no other byte of the destination changes.
  void Check(const std::vector<int64_t>& sizes, int64_t element,
             const Placement& from, const Placement& to) {
    std::vector<std::byte> src(from.bytes);
    for (size_t i = 0; i < src.size(); i += 8) {
      const uint64_t bits = random_();
      std::memcpy(&src[i], &bits, std::min<size_t>(8, src.size() - i));
    }
    std::vector<std::byte> actual(to.bytes, std::byte{0xee});
    std::vector<std::byte> expected = actual;

    std::vector<CopyDim> dims;
    for (size_t d = 0; d < sizes.size(); ++d) {
      dims.push_back({sizes[d], from.strides[d], to.strides[d]});
    }
    CopyNaively(&src[from.origin], &expected[to.origin], element, dims);
    CopyBatch batch;
    batch.AddStrided(&src[from.origin], &actual[to.origin], element, dims);
    RunOnHost(batch);
    EXPECT_EQ(std::memcmp(actual.data(), expected.data(), to.bytes), 0)
        << element << "-byte elements, sizes " << testing::PrintToString(sizes)
        << ", from " << testing::PrintToString(from.strides) << " to "
        << testing::PrintToString(to.strides);
  }

  static void CopyNaively(const std::byte* src, std::byte* dst, int64_t element,
                          absl::Span<const CopyDim> dims) {
    if (dims.empty()) {
      std::memcpy(dst, src, element);
      return;
    }
    for (int64_t i = 0; i < dims[0].size; ++i) {
      CopyNaively(src + i * dims[0].src_stride, dst + i * dims[0].dst_stride,
                  element, dims.subspan(1));
    }
  }

  std::vector<int> AnyOrder(size_t ndim) {
    std::vector<int> order(ndim);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  std::mt19937_64 random_{1};
};

constexpr int64_t kElements[] = {1, 2, 4, 8, 16, 3, 12, 40, 63, 100};

TEST_F(HostCopy, CopiesRunsOfEverySmallSize) {
  for (int64_t bytes = 1; bytes <= 200; ++bytes) {
    Check({}, bytes, Place({}, bytes, {}, false, false),
          Place({}, bytes, {}, false, false));
  }
}

TEST_F(HostCopy, TransposesAtTheEdgesOfVectorsAndTiles) {
  for (int64_t element : kElements) {
    for (const std::vector<int64_t>& sizes :
         std::vector<std::vector<int64_t>>{{2, 2},
                                           {16, 16},
                                           {17, 15},
                                           {129, 257},
                                           {128, 128},
                                           {3, 6000},
                                           {6000, 3},
                                           {9, 2000},
                                           {2000, 9}}) {
      Check(sizes, element, Place(sizes, element, {0, 1}, false, false),
            Place(sizes, element, {1, 0}, false, false));
    }
  }
}

TEST_F(HostCopy, MatchesANaiveLoopOnRandomBoxes) {
  for (int i = 0; i < 2000 && !HasFailure(); ++i) {
    const int64_t element = kElements[Below(std::size(kElements))];
    std::vector<int64_t> sizes(1 + Below(5));
    int64_t room = (i % 8 == 0 ? 100'000 : 4000) / element;
    for (int64_t& size : sizes) {
      size = 1 + Below(std::min<int64_t>(room, Below(3) == 0 ? 6 : 300));
      room /= size;
    }
    const std::vector<int> order = AnyOrder(sizes.size());
    const Placement from = Place(sizes, element, order, Below(4) > 0, true);
    Check(sizes, element, from,
          Place(sizes, element, Below(3) == 0 ? order : AnyOrder(sizes.size()),
                Below(3) == 0, false));
  }
}

TEST_F(HostCopy, StreamsABatchThatPassesTheCaches) {
  std::vector<uint32_t> numbers(7 << 20);
  std::iota(numbers.begin(), numbers.end(), 1);
  const auto* src = reinterpret_cast<const std::byte*>(numbers.data());
  std::vector<std::byte> actual(numbers.size() * sizeof numbers[0]);
  std::vector<std::byte> expected(actual.size());
  CopyBatch batch;
  for (int64_t at = 0; at + (1 << 18) < std::ssize(actual);) {
    const int64_t bytes = 1 + Below(Below(2) == 0 ? 8192 : 1 << 17);
    const std::byte* from = src + at + Below(64);
    batch.Add(from, &actual[at], bytes);
    std::memcpy(&expected[at], from, bytes);
    at += bytes + Below(64);
  }
  RunOnHost(batch);
  EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0);
}

TEST_F(HostCopy, StreamsTheRowsOfALargeBox) {
  const std::vector<int64_t> sizes = {3, 200, 1001};
  Check(sizes, 16, Place(sizes, 16, {2, 0, 1}, false, false),
        Place(sizes, 16, {2, 1, 0}, false, false));
}

TEST_F(HostCopy, PermutesManyDims) {
  const std::vector<int64_t> sizes(14, 2);
  Check(sizes, 2, Place(sizes, 2, AnyOrder(sizes.size()), false, false),
        Place(sizes, 2, AnyOrder(sizes.size()), false, false));
}

TEST_F(HostCopy, ReadsOverlappingWindows) {
  Check({100, 90}, 4, {{4, 4}, 0, 4 * (100 + 90 - 1)},
        Place({100, 90}, 4, {1, 0}, false, false));
}

}  // namespace
}  // namespace treecomm::internal
